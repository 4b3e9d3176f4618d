# One arm on a slanted bracket and one hanging from above, with a shelf and a pillar.
name: gantry
arms:
  slanted:
    position: [0, 0.62, 0.3]
    rpy_deg: [35, 0, 0]
    home_deg: [52, -125, 90, -72, -77, -36]
  hanging:
    position: [0.1, -0.5, 1.0]
    rpy_deg: [180, 0, 0]
    home_deg: [40, -150, 100, 140, -90, 0]
obstacles:
  shelf: {box: [0.3, 0.4, 0.1], at: [-0.3, 0, 0.05]}
  pillar: {cylinder: {diameter: 0.08, height: 0.6}, at: [0.5, 0.25, 0.3]}
