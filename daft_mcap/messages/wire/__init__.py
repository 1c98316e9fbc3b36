"""Byte layouts, each read from all the messages of a batch at once."""
