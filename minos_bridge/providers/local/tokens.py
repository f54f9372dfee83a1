"""Text to token ids."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from ..._core.jsons import dumps, loads


class Tokens:
    """A model's tokenizer, which never cuts or pads, and for which `[SEP]` in a text is five characters of text."""

    def __init__(self, path: Path) -> None:
        described = loads(path.read_bytes())
        special = {token["content"]: token["id"] for token in described["added_tokens"] if token["special"]}
        self.start: int = special["[CLS]"]
        self.separator: int = special["[SEP]"]
        # The library's `encode_special_tokens` is not enough: these are ordinary entries of the vocabulary too.
        # No piece of a text holds a space, so an entry with one can never match.
        for entry in described["model"]["vocab"]:
            if entry[0] in special:
                entry[0] += " "
        if len(special) != len(described["added_tokens"]):
            raise ValueError("its tokenizer has added tokens, which DeBERTa-v3's has not")
        described.update(added_tokens=[], truncation=None, padding=None, post_processor=None)
        tokenizer: Any = Tokenizer.from_str(dumps(described).decode())
        self._encode = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode  # 1.x, or 0.x

    def ids(self, text: str) -> list[int]:
        """The ids of the text alone."""
        return list(self._encode(text).ids)
