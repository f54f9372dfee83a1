"""A file for a fuzz target whose parser takes a path."""

import tempfile
from pathlib import Path

_folder = tempfile.TemporaryDirectory()


def file_with(data, name):
    """The path of a file, under a folder that lasts as long as the process, that now holds these bytes."""
    path = Path(_folder.name, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
