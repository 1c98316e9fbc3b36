"""Daft: the scan source and the batch UDFs. Arrow in, Arrow out."""
