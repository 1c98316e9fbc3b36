"""The job that `daft-mcap prepare` runs."""
