"""The episode log and its segmentation."""
