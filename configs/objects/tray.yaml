version: 1
name: tray
mass: 0.5
color: [0.78, 0.76, 0.7]
parts:
  - bin: {inside: [0.34, 0.22, 0.012], wall: 0.006}
sites:
  red: {at: [0.085, 0, 0.003], color: [0.85, 0.1, 0.1]}
  blue: {at: [-0.085, 0, 0.003], color: [0.1, 0.2, 0.85]}
