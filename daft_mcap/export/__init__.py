"""Writes rows out. An output format is a module in `formats`, and `resume` makes its writer resumable."""
