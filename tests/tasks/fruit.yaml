# Another cell, a mesh with a cavity on a shelf, and a choice of object. The test makes bowl.stl beside this file.
name: fruit
cell: gantry_cell.yaml
objects:
  orange:
    object: {name: orange, mass: 0.15, parts: [{sphere: {diameter: 0.075}}]}
    region: {center: [0.12, 0], spread: [0.1, 0.2]}
  carton:
    object: {name: carton, mass: 0.2, parts: [{box: [0.05, 0.07, 0.06]}]}
    region: {center: [0.12, 0], spread: [0.1, 0.2], yaw_deg: [-90, 90]}
  bowl:
    object: {name: bowl, mass: 0.5, parts: [{mesh: {file: bowl.stl, scale: 0.001}}]}
    region: {center: [-0.3, 0], spread: [0.03, 0.08], height: 0.1}
goal:
  all:
    - any:
        - inside: {object: orange, target: bowl}
        - inside: {object: carton, target: bowl}
    - released: {object: orange}
    - released: {object: carton}
