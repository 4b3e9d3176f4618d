version: 1
name: square_bottle
mass: 0.55
grip_force: 80
color: [0.92, 0.62, 0.15]
parts:
  - box: [0.062, 0.062, 0.16]
    at: [0, 0, 0.08]
  - cylinder: {diameter: 0.034, height: 0.035}
    at: [0, 0, 0.1775]
