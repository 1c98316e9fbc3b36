"""Examines recordings for `daft-mcap info`."""
