"""The job that `prepare` runs."""
