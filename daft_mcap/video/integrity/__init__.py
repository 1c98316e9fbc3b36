"""Checks a stream before any decoder sees it: which pictures are exact, when each is shown, and where to begin."""
