version: 1
name: peg
mass: 0.15
color: [0.85, 0.65, 0.3]
parts:
  - cylinder: {diameter: 0.04, height: 0.1}
