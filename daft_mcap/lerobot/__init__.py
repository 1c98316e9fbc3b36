"""LeRobot datasets: read as frames, written from recordings, and turned back into recordings."""
