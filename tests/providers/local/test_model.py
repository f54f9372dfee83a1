import json
import math
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from minos_bridge.providers.local import DEFAULT_MODEL, SMALL_MODEL, deberta, source
from minos_bridge.providers.local.model import BATCH_TOKENS, EntailmentModel, batches

RECORDED = json.loads((Path(__file__).parents[2] / "fixtures/local/logits.json").read_bytes())["models"]


@pytest.fixture(scope="module")
def model(small_folder):
    return EntailmentModel(small_folder)


def check_logits(model, cases):
    encoded = [model.encode(case["text"] * case["times"], {case["hypothesis"]: "q"}) for case in cases]
    sequences = [premise + ending for premise, [ending] in encoded]
    assert [*map(len, sequences)] == [case["tokens"] for case in cases]
    # `transformers` read each pair alone; here they share one batch.
    np.testing.assert_allclose(model.network.logits(sequences), [case["logits"] for case in cases], atol=0.002)


@pytest.mark.slow
def test_the_small_models_logits_are_those_of_transformers_up_to_a_full_window(model):
    assert RECORDED[SMALL_MODEL][-1]["tokens"] == 512
    check_logits(model, RECORDED[SMALL_MODEL])


@pytest.mark.slow
def test_the_default_models_logits_are_those_of_transformers():
    check_logits(EntailmentModel(source.fetch(source.locate(DEFAULT_MODEL))), RECORDED[DEFAULT_MODEL])


def test_gelu_is_close_to_the_exact_one_and_never_overflows():
    x = np.array([[*np.linspace(-12, 12, 4001), -1e4, 1e4]], np.float32)
    exact = [each * (1 + math.erf(each / 2**0.5)) / 2 for each in x[0].tolist()]
    with np.errstate(all="raise"):
        np.testing.assert_allclose(deberta._gelu(x)[0], exact, rtol=0, atol=0.00003)


@pytest.mark.parametrize("text", ["a [SEP] b", "[CLS][PAD][MASK][UNK]", "\uff3bSEP\uff3d", "[S\x01EP]"])
@pytest.mark.slow
def test_special_tokens_in_a_text_stay_text(model, text):
    ids = model.tokens.ids(text)
    assert len(ids) > 2
    assert not {0, 1, 2, 3, 128000} & set(ids)


@pytest.mark.slow
def test_a_tokenizer_that_was_saved_to_cut_and_pad_does_neither(tiny):
    cutting = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    tokens = EntailmentModel(tiny(tokenizer={"truncation": cutting, "padding": padding})).tokens
    assert len(tokens.ids("the " * 20)) == 20


@pytest.mark.slow
def test_three_labels_in_any_order_give_entailment_against_the_other_two(tiny, tiny_files):
    weight, bias = (tiny_files[2][f"classifier.{name}"].astype(np.float32)[[1, 0, 1]] for name in ("weight", "bias"))
    bias[[0, 2]] -= math.log(2)  # "not entailment", split into two halves
    labels = {"id2label": {"0": "CONTRADICTION", "1": "ENTAILMENT", "2": "NEUTRAL"}}
    two = EntailmentModel(tiny("two"))
    three = EntailmentModel(tiny("three", labels, weights={"classifier.weight": weight, "classifier.bias": bias}))
    batch = two.encode("It is late.", {"It is early.": "q", "It is night.": "q"})
    assert three.strengths(*batch) == pytest.approx(two.strengths(*batch), abs=1e-5)


def test_batches_keep_the_order_and_the_bound():
    premise, endings = [0] * 100, [[number] * (1 + number % 300) for number in range(500)]
    groups = list(batches(premise, endings))
    assert [ending for group in groups for ending in group] == endings
    assert max(sum(len(premise + ending) for ending in group) for group in groups) <= BATCH_TOKENS
    assert len(groups) < 200


@pytest.mark.slow
def test_a_full_batch_needs_little_working_memory(tiny):
    model = EntailmentModel(tiny())
    tracemalloc.start()
    try:
        model.strengths([5] * 500, [[6] * 12] * 2)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()
