version: 1
name: small_bottle
mass: 0.25
grip_force: 50
color: [0.25, 0.55, 0.85]
parts:
  - cylinder: {diameter: 0.055, height: 0.14}
    at: [0, 0, 0.07]
  - cylinder: {diameter: 0.028, height: 0.03}
    at: [0, 0, 0.155]
