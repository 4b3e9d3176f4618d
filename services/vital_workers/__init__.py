"""Workers that augment or validate for the trainer."""
