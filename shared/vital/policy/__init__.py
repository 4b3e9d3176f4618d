"""Models, training and the executor."""
