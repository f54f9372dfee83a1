"""Text that is safe to show."""

import re

# Controls, line separators, lone surrogates, and the marks that reorder what follows them.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text on one line, with each character that a terminal would act on written as its escape."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
