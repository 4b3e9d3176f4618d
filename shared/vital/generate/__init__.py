"""Augmentation, validation and the Ray job."""
