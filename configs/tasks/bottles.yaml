version: 1
name: bottles
description: Put three bottles into a basket.
objects:
  small: {object: small_bottle, region: {center: [0.18, 0], spread: 0.2}}
  square: {object: square_bottle, region: {center: [0.18, 0], spread: 0.2, yaw_deg: [-180, 180]}}
  tall: {object: tall_bottle, region: {center: [0.18, 0], spread: 0.2}}
  basket: {object: basket, region: {center: [-0.33, 0], spread: 0.1}}
goal:
  all:
    - inside: {object: small, target: basket}
    - inside: {object: square, target: basket}
    - inside: {object: tall, target: basket}
    - released: {object: small}
    - released: {object: square}
    - released: {object: tall}
