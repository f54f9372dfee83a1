"""The output file and the two beside it. None of them ever replaces what something else wrote."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from .store import Store


class Target:
    """`path` appears when every row has been tried. Until then rows go to `partial`, and answers to `progress`."""

    def __init__(self, path: Path, source: Path) -> None:
        self.path = path = Path(os.path.realpath(path)) if path.is_symlink() else path
        self.partial = path.with_name(f"{path.name}.partial")
        self.progress = path.with_name(f"{path.name}.progress")
        if not path.parent.is_dir():
            raise ValueError(f"There is no folder {path.parent} for --out.")
        for each in (path, self.partial, self.progress):
            if each.exists() and each.samefile(source):
                raise ValueError(f"{each} is the input, which is never overwritten. Choose another --out.")
            if each.exists() and not each.is_file():
                raise ValueError(f"{each} is not a regular file. Choose another --out.")
        for each in (path, self.partial):
            if _has_content(each) and not self.progress.exists():
                raise ValueError(f"{each} exists, and there is no {self.progress} to resume. Choose another --out.")

    def check(self, store: Store) -> None:
        """Refuse an output that was edited or replaced since it was written."""
        if _has_content(self.path) and not store.wrote(self.path):
            raise ValueError(
                f"{self.path} was changed by something else, and will not be overwritten. Rename it and run again: "
                "the finished rows are kept."
            )

    @contextmanager
    def writing(self, store: Store) -> Iterator[TextIO]:
        """The file for the rows. It takes the output's name if the block ends well, and is removed if not."""
        self.partial.unlink(missing_ok=True)
        try:
            with self.partial.open("x", encoding="utf-8", newline="") as file:
                if self.path.exists():
                    shutil.copymode(self.path, self.partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            store.note_output(self.partial)
            self.check(store)
            self.partial.replace(self.path)
        finally:
            self.partial.unlink(missing_ok=True)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
