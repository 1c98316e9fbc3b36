"""The files that a folder or glob names."""

from daft_mcap.storage import list_matches


def list_files(location, options):
    matches = list_matches(location, options)
    return None if matches is None else list(matches.files)
