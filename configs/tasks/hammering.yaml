version: 1
name: hammering
description: Pick up a hammer and strike the top of a cylinder with its face.
objects:
  hammer: {object: hammer, region: {center: [0, 0], spread: 0.2, yaw_deg: [-45, 45]}}
  cylinder: {object: peg, region: {center: [0, 0], spread: 0.2}}
goal:
  all:
    - struck: {object: hammer.face, target: cylinder, within: 0.015, speed: 0.2}
    - held: {object: hammer}
    - upright: {object: cylinder}
