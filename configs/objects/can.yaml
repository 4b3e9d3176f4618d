version: 1
name: can
mass: 0.2
grip_force: 50
color: [0.8, 0.2, 0.17]
parts:
  - cylinder: {diameter: 0.075, height: 0.23}
