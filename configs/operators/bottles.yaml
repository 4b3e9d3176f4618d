version: 1
grasps:
  small_bottle: [{pitch_deg: 35, at: [0, 0, 0.11]}]
  square_bottle: [{pitch_deg: 35, at: [0, 0, 0.125]}]
  tall_bottle: [{pitch_deg: 30, at: [0, 0, 0.15]}]
carry_height: 0.32   # over the bottles that are already in the basket
