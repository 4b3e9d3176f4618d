version: 1
name: upturned_cup
mass: 0.06
grip_force: 25
color: [0.3, 0.65, 0.7]
parts:
  - cup: {rim: 0.09, foot: 0.056, height: 0.11}
    rpy_deg: [180, 0, 0]
