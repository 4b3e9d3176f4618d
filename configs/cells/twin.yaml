# Two UR5e with Robotiq 2F-140 grippers that face each other across the table, each on a short pedestal.
version: 1
name: twin
arms:
  left:
    position: [0, 0.62, 0.15]
    home_deg: [52, -125, 92, -74, -77, -36]
  right:
    position: [0, -0.62, 0.15]
    home_deg: [-128, -125, 92, -74, -77, -36]
obstacles:
  left_pedestal: {cylinder: {diameter: 0.16, height: 0.15}, at: [0, 0.62, 0.075]}
  right_pedestal: {cylinder: {diameter: 0.16, height: 0.15}, at: [0, -0.62, 0.075]}
