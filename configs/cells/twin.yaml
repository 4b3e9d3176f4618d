# Two UR5e with Robotiq 2F-140 grippers that face each other across the table.
version: 1
name: twin
arms:
  left:
    position: [0, 0.62, 0]
    home_deg: [52, -125, 90, -72, -77, -36]
  right:
    position: [0, -0.62, 0]
    home_deg: [-128, -125, 90, -72, -77, -36]
