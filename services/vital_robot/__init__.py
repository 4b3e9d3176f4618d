"""The robot service: the only process that moves anything."""
