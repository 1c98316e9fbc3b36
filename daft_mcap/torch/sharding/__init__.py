"""Sharding and shuffling, as pure functions of indexes."""
