"""The local model beside `transformers` on torch, for the same model and statements.

    python -m benchmarks.local [--model ID] [--rounds N]

The two take turns, each with its defaults, from text to logits. Without torch and `transformers`, only ours is timed.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from importlib.util import find_spec

from minos_bridge import upstream
from minos_bridge.providers.local import DEFAULT_MODEL, SMALL_MODEL, LocalDecisionClient, source, wording

TICKET = "I was charged twice for my March invoice and nobody has answered my two emails. Please refund me today. "
STATES = {"short": TICKET, "medium": TICKET * 6, "long": TICKET * 23}
TEAMS = {"billing": "payments and refunds", "technical": "bugs and outages", "sales": "prices and new plans"}
QUESTIONS = [
    upstream.BinaryDecisionQuestion("urgent", "Is this urgent?", "The customer needs help today"),
    upstream.ChoiceDecisionQuestion(
        "team", "Which team?", [upstream.DecisionCandidate(*team) for team in TEAMS.items()]
    ),
    upstream.ScoreDecisionQuestion(
        "mood", "How upset?", [upstream.DecisionScoreLevel(level, level) for level in ("calm", "annoyed", "furious")]
    ),
]
STATEMENTS = [text for worded in wording.word(QUESTIONS) for text in worded.statements()]
SETTLE = 0.3  # seconds for one side's idle threads to stop spinning before the other side is timed


def on_transformers(model: str) -> Callable[[str], object]:
    """One padded batch in float32. The weights are stored in float16, in which torch is far slower on a CPU."""
    import torch
    from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerFast

    folder = source.fetch(source.locate(model))
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / source.TOKENIZER), pad_token="[PAD]")
    network = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32).eval()

    def call(state: str) -> object:
        with torch.inference_mode():
            return network(**tokenizer([state] * len(STATEMENTS), STATEMENTS, padding=True, return_tensors="pt")).logits

    return call


def measure(model: str, rounds: int, compare: bool) -> None:
    """Print one row for each length of state."""
    with LocalDecisionClient(model) as client:
        calls = [lambda state: client.ask_sync(state, QUESTIONS), *([on_transformers(model)] if compare else [])]
        for call in calls:
            call(TICKET)
        for name, state in STATES.items():
            times: list[list[float]] = [[] for _ in calls]
            tokens = client.ask_sync(state, QUESTIONS).usage.input_token_count // len(STATEMENTS)
            for _ in range(rounds):
                for call, taken in zip(calls, times, strict=True):
                    time.sleep(SETTLE)
                    start = time.perf_counter()
                    call(state)
                    taken.append(time.perf_counter() - start)
            ours, *theirs = (statistics.median(taken) * 1000 for taken in times)
            beside = f"{theirs[0]:,.0f} | {theirs[0] / ours:.2f}x" if theirs else "not installed | "
            print(f"| {model} | {name}, {tokens} tokens | {ours:,.0f} | {beside} |", flush=True)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", action="append", help="a model id or folder (default: both measured models)")
    parser.add_argument("--rounds", type=int, default=5, help="calls to take the median of (default: 5)")
    arguments = parser.parse_args()
    print(f"| Model | State, with one of {len(STATEMENTS)} statements | Ours, ms | transformers, ms | Our speed |")
    print("|---|---|---:|---:|---:|")
    for model in arguments.model or (SMALL_MODEL, DEFAULT_MODEL):
        measure(model, arguments.rounds, compare=all(map(find_spec, ("torch", "transformers"))))


if __name__ == "__main__":
    main()
