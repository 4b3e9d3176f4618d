# Lying on its side: the handle along y, the face toward -x.
version: 1
name: hammer
mass: 0.4
grip_force: 125
color: [0.35, 0.36, 0.42]
parts:
  - box: [0.028, 0.27, 0.026]   # the handle
    at: [0, -0.15, 0]
    density: 0.5
  - box: [0.11, 0.03, 0.03]     # the head
    density: 3.2
sites:
  face: {at: [-0.055, 0, 0], normal: [-1, 0, 0]}
