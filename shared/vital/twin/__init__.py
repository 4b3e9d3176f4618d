"""The PyBullet twin and the scripted operator."""
