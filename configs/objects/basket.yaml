version: 1
name: basket
mass: 0.8
color: [0.62, 0.47, 0.3]
parts:
  - bin: {inside: [0.42, 0.25, 0.08], wall: 0.006}
