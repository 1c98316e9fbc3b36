"""Samples: fields read from a recording and put on one clock. Free of Daft and PyTorch."""
