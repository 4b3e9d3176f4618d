"""Teach two UR5e arms a task from a handful of demonstrations."""
