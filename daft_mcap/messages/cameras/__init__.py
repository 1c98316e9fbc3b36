"""The envelopes of camera messages."""
