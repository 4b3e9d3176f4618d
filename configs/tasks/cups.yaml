version: 1
name: cups
description: Nest one upturned cup on the other.
policy_from: stacking
objects:
  cup_a: {object: upturned_cup, region: {center: [0, 0], spread: 0.2, yaw_deg: [-180, 180]}}
  cup_b: {object: upturned_cup, region: {center: [0, 0], spread: 0.2, yaw_deg: [-180, 180]}}
goal:
  all:
    - any:
        - on: {object: cup_a, target: cup_b, nested: 0.5}
        - on: {object: cup_b, target: cup_a, nested: 0.5}
    - upright: {object: cup_a, within_deg: 5}
    - upright: {object: cup_b, within_deg: 5}
    - released: {object: cup_a}
    - released: {object: cup_b}
