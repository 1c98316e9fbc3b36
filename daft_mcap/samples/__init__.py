"""Samples: fields read from a recording and put on one clock. Free of Daft and PyTorch.

`opening` binds a call's `fields` to its recordings and gives a `sampler`. For some rows, `ticks` gives the times,
`search` reads the messages around them, `streams` and `parsing` make values of those, `matching` picks one for each
time, `staleness` drops the old ones, and `entries` holds the result.
"""
