# Two stages in order, a pose relative to another object, and a yaw that matters.
name: bridge
objects:
  post:
    object: &post {name: post, mass: 0.2, parts: [{box: [0.05, 0.05, 0.07]}]}
    region: {center: [0, 0.2], spread: [0.15, 0.08], yaw_deg: [-180, 180]}
  other_post:
    object: *post
    region: {center: [0, 0], spread: 0.05, yaw_deg: [-20, 20]}
  beam:
    object: {name: beam, mass: 0.15, parts: [{box: [0.2, 0.04, 0.05]}]}
    region: {center: [0, -0.22], spread: [0.15, 0.06], yaw_deg: [-60, 60]}
goal:
  in_order:
    - at: {object: post, target: other_post, position: [0.14, 0, 0], within: 0.01, yaw_deg: 0}
    - all:
        - at: {object: beam, target: other_post, position: [0.07, 0, 0.07], within: 0.012, yaw_deg: 0, within_deg: 6}
        - released: {object: beam}
