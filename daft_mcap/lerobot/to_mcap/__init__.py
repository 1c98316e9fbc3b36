"""Writes recordings from a LeRobot dataset."""
