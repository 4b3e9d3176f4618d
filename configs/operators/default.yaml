# For any task without a script of its own. With no grasps listed, tall objects are taken from the side
# and the rest from above.
version: 1
speed: 0.6
drop: 0.003
