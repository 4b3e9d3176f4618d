"""UR5e kinematics, timing, collision and the gripper's geometry."""
