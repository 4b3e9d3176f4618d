"""Cells, objects, tasks, goals and scenes."""
