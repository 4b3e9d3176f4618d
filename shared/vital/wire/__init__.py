"""How services find and talk to each other."""
