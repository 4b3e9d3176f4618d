version: 1
grasps:
  hammer: [{pitch_deg: 90, at: [0, 0.025, 0.04], yaw_deg: 90}]   # 11 cm from the head
strike_speed: 0.42
follow_through: 0.017
