"""The runner: policies and the scripted operator on the live cell."""
