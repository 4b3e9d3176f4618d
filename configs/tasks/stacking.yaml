version: 1
name: stacking
description: Stand one can on the other.
objects:
  can_a: {object: can, region: {center: [0, 0], spread: 0.2}}
  can_b: {object: can, region: {center: [0, 0], spread: 0.2}}
goal:
  all:
    - any:
        - on: {object: can_a, target: can_b, within: 0.015}
        - on: {object: can_b, target: can_a, within: 0.015}
    - upright: {object: can_a, within_deg: 5}
    - upright: {object: can_b, within_deg: 5}
    - released: {object: can_a}
    - released: {object: can_b}
