"""An entailment model in memory: from a state and statements to their strengths. Everything here blocks.

A statement's strength is the log-odds that the state entails it. As token ids, the state is called the premise and the
statement a hypothesis.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..._core.jsons import dumps, loads
from .deberta import Deberta
from .source import CONFIG, TOKENIZER, WEIGHTS, invalid, read_architecture

MAX_TEXT_CHARACTERS = 100_000
"""The longest state or statement whose tokens are all counted. A longer one is refused: it is far past any window."""

BATCH_TOKENS = 1024
"""The most tokens in one pass of the model, which bounds its working memory and the wait after a cancellation."""


class Tokens:
    """A model's tokenizer, which never cuts or pads, and for which `[SEP]` in a text is five characters of text."""

    def __init__(self, path: Path) -> None:
        definition = loads(path.read_bytes())
        special = {token["content"]: token["id"] for token in definition["added_tokens"] if token["special"]}
        self.start: int = special["[CLS]"]
        self.separator: int = special["[SEP]"]
        # The library's `encode_special_tokens` is not enough: these are ordinary entries of the vocabulary too.
        # No piece of a text holds a space, so an entry with one can never match.
        for entry in definition["model"]["vocab"]:
            if entry[0] in special:
                entry[0] += " "
        if len(special) != len(definition["added_tokens"]):
            raise ValueError("its tokenizer has added tokens, which DeBERTa-v3's has not")
        definition.update(added_tokens=[], truncation=None, padding=None, post_processor=None)
        tokenizer: Any = Tokenizer.from_str(dumps(definition).decode())
        self._encode = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode  # 1.x, or 0.x

    def ids(self, text: str) -> list[int]:
        """The ids of the text alone."""
        return list(self._encode(text).ids)


class EntailmentModel:
    """The tokenizer and the network of one model folder."""

    def __init__(self, folder: Path) -> None:
        self._architecture = read_architecture(folder / CONFIG)
        file = TOKENIZER
        try:
            self.tokens = Tokens(folder / file)
            file = WEIGHTS
            self.network = Deberta(folder / file, self._architecture)
        except Exception as error:  # `tokenizers` raises the base class
            raise ValueError(f"its {file} cannot be read ({type(error).__name__}: {error})") from error

    def encode(self, state: str, statements: dict[str, str]) -> tuple[list[int], list[list[int]]]:
        """The token ids of the state, and of each statement. `statements` maps a statement to its question's id."""
        tokens, window = self.tokens, self._architecture.window
        premise = [tokens.start, *self._ids(state, "The state"), tokens.separator]
        hypotheses = [
            [*self._ids(statement, f"The wording of {question_id!r}"), tokens.separator]
            for statement, question_id in statements.items()
        ]
        longest, question_id = max(zip(map(len, hypotheses), statements.values(), strict=True))
        if len(premise) + longest > window:
            raise invalid(
                f"The state has {len(premise) - 2:,} tokens and the question {question_id!r} takes {longest + 2:,}, "
                f"but the local model reads at most {window} together. Shorten them; nothing is cut to fit."
            )
        return premise, hypotheses

    def _ids(self, text: str, name: str) -> list[int]:
        ids = self.tokens.ids(text[:MAX_TEXT_CHARACTERS])
        if len(text) > MAX_TEXT_CHARACTERS:
            raise invalid(
                f"{name} has {len(text):,} characters, with {len(ids):,} tokens in the first {MAX_TEXT_CHARACTERS:,}, "
                f"but the local model reads at most {self._architecture.window} tokens "
                f"and {MAX_TEXT_CHARACTERS:,} characters. Shorten it; nothing is cut to fit."
            )
        return ids

    def strengths(self, premise: list[int], hypotheses: Iterable[list[int]]) -> list[float]:
        """For one batch, the log-odds of entailment against the model's other labels together."""
        logits = self.network.logits([premise + hypothesis for hypothesis in hypotheses]).astype(np.float64)
        entailment = self._architecture.entailment
        others = np.logaddexp.reduce(np.delete(logits, entailment, axis=1), axis=1)
        strengths: list[float] = (logits[:, entailment] - others).tolist()
        return strengths


def batches(premise: list[int], hypotheses: Iterable[list[int]]) -> Iterator[list[list[int]]]:
    """The hypotheses in order, in groups that fit in one pass together with their copies of the premise."""
    batch: list[list[int]] = []
    size = 0
    for hypothesis in hypotheses:
        if batch and size + len(premise) + len(hypothesis) > BATCH_TOKENS:
            yield batch
            batch, size = [], 0
        batch.append(hypothesis)
        size += len(premise) + len(hypothesis)
    yield batch
