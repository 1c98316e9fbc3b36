"""Chooses what `to-lerobot` writes, where its user has not."""
