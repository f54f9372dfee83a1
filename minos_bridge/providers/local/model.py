"""An entailment model in memory: from a state and hypotheses to their strengths. Everything here blocks."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from .architecture import read_architecture
from .deberta import Deberta
from .errors import invalid
from .source import CONFIG, TOKENIZER, WEIGHTS
from .tokens import Tokens

MAX_TEXT_CHARACTERS = 100_000
"""The longest state or hypothesis whose tokens are all counted. A longer one is refused: it is far past any window."""

BATCH_TOKENS = 1024
"""The most tokens in one pass of the model, which bounds its working memory and the wait after a cancellation."""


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

    def encode(self, state: str, hypotheses: dict[str, str]) -> tuple[list[int], list[list[int]]]:
        """The ids that start every sequence, and those that end each. `hypotheses` maps each to its question's id."""
        tokens, window = self.tokens, self._architecture.window
        premise = [tokens.start, *self._ids(state, "The state"), tokens.separator]
        endings = [
            [*self._ids(hypothesis, f"The wording of {question_id!r}"), tokens.separator]
            for hypothesis, question_id in hypotheses.items()
        ]
        longest, question_id = max(zip(map(len, endings), hypotheses.values(), strict=True))
        if len(premise) + longest > window:
            raise invalid(
                f"The state has {len(premise) - 2:,} tokens and the question {question_id!r} takes {longest + 2:,}, "
                f"but the local model reads at most {window} together. Shorten them; nothing is cut to fit."
            )
        return premise, endings

    def _ids(self, text: str, name: str) -> list[int]:
        ids = self.tokens.ids(text[:MAX_TEXT_CHARACTERS])
        if len(text) > MAX_TEXT_CHARACTERS:
            raise invalid(
                f"{name} has {len(text):,} characters, with {len(ids):,} tokens in the first {MAX_TEXT_CHARACTERS:,}, "
                f"but the local model reads at most {self._architecture.window} tokens "
                f"and {MAX_TEXT_CHARACTERS:,} characters. Shorten it; nothing is cut to fit."
            )
        return ids

    def strengths(self, premise: list[int], endings: Iterable[list[int]]) -> list[float]:
        """For one batch, the log-odds of entailment against the model's other labels together."""
        logits = self.network.logits([premise + ending for ending in endings]).astype(np.float64)
        entailment = self._architecture.entailment
        others = np.logaddexp.reduce(np.delete(logits, entailment, axis=1), axis=1)
        strengths: list[float] = (logits[:, entailment] - others).tolist()
        return strengths


def batches(premise: list[int], endings: Iterable[list[int]]) -> Iterator[list[list[int]]]:
    """The endings in order, in groups whose sequences fit in one pass."""
    batch: list[list[int]] = []
    size = 0
    for ending in endings:
        if batch and size + len(premise) + len(ending) > BATCH_TOKENS:
            yield batch
            batch, size = [], 0
        batch.append(ending)
        size += len(premise) + len(ending)
    yield batch
