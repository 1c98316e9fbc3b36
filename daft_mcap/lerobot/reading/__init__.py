"""Reads a LeRobot dataset."""
