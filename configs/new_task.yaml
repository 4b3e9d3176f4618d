# A task says what counts as done. How it is done comes from demonstrations.
# Lengths are in metres and masses in kilograms. The table's top is at z = 0.
version: 1
name: new_task
description: Put a block into a box.
cell: twin                    # or the path of a cell file

objects:
  block:                      # a role, which the goal refers to
    object:                   # or a built-in object's name, or the path of an object file
      name: block
      mass: 0.15
      parts:                  # box, cylinder, sphere, cup, bin, or mesh: {file: part.stl, scale: 0.001}
        - box: [0.08, 0.05, 0.06]
    region: {center: [0.15, 0], spread: 0.15, yaw_deg: [-180, 180]}
  box:
    object:
      name: box
      mass: 0.5
      parts:
        - bin: {inside: [0.24, 0.24, 0.06]}
    region: {center: [-0.25, 0], spread: 0.08}

goal:                         # on, inside, at, struck, upright, held, released; under all, any or in_order
  all:
    - inside: {object: block, target: box}
    - released: {object: block}
