version: 1
name: cup
mass: 0.06
grip_force: 25
color: [0.9, 0.9, 0.86]
parts:
  - cup: {rim: 0.09, foot: 0.056, height: 0.11}
