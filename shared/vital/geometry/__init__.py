"""Poses, rotations and splines, batched over leading axes."""
