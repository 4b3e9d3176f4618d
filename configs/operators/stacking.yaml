version: 1
grasps:
  can: [{pitch_deg: 25, at: [0, 0, 0.145]}]
