# Two UR5e with Robotiq 2F-140 grippers that face each other across the table.
version: 1
name: twin
arms:
  left:
    position: [0, 0.61, 0]
    home_deg: [52, -99, 66, 106, 77, -36]
  right:
    position: [0, -0.61, 0]
    home_deg: [-128, -99, 66, 106, 77, -36]
