version: 1
name: tray
description: Set a cup on the tray's red marker and a bottle on the blue one.
policy_from: stacking
objects:
  cup: {object: cup, region: {center: [0.18, 0], spread: 0.2, yaw_deg: [-180, 180]}}
  bottle: {object: small_bottle, region: {center: [0.18, 0], spread: 0.2}}
  tray: {object: tray, region: {center: [-0.3, 0], spread: 0.1}}
goal:
  all:
    - on: {object: cup, target: tray.red, within: 0.03}
    - on: {object: bottle, target: tray.blue, within: 0.03}
    - upright: {object: cup}
    - upright: {object: bottle}
    - released: {object: cup}
    - released: {object: bottle}
