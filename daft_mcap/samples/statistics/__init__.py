"""The statistics of fields, taken in one pass."""
