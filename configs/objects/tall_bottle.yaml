version: 1
name: tall_bottle
mass: 1.0
grip_force: 110
color: [0.2, 0.55, 0.3]
parts:
  - cylinder: {diameter: 0.08, height: 0.19}
    at: [0, 0, 0.095]
  - cylinder: {diameter: 0.03, height: 0.08}
    at: [0, 0, 0.23]
