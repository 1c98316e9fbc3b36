"""Scan: from paths to episodes, from episodes to tasks, and from tasks to rows. Free of Daft."""
