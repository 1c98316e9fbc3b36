"""Jobs that label clips: quality, captions, hands."""
