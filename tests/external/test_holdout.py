"""Thresholds that `eval` fits for both local models, in a pipeline, on public rows that the fit never saw."""

import pytest

from benchmarks.holdout import hold_out


@pytest.mark.slow
def test_fitted_thresholds_hold_on_unseen_rows(data_dir):
    small, base = hold_out(data_dir / "labelled/assistant.questions.json", target=0.8, rows=120)
    for held in (small, base):
        assert held.kept >= held.rows / 3 and held.right >= 0.8 * held.kept, held
