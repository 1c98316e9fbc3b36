"""Writes a LeRobot dataset from recordings."""
