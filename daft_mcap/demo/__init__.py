"""The demo's synthetic recordings."""
