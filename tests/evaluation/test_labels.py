from decimal import Decimal
from enum import Enum

import numpy as np
import pytest

from minos_bridge.evaluation import read_labels
from minos_bridge.minos import Choice, Score
from tests.support.evaluation import MOOD, TEAM, URGENT

STARS = Score("How good?", ["1", "2", "3", "4", "5"])


class Team(Enum):
    SALES = "sales"


def read(question, labels, **options):
    return read_labels("q", question, labels, **options).tolist()


@pytest.mark.parametrize(
    ("question", "labels", "position"),
    [
        (URGENT, ["Yes", " y ", "TRUE", "1", "1.0", "1,00", "WAHR", True, 1, 1.0, np.True_, np.float32(1)], 1),
        (URGENT, ["no", "N", "False", "0", "0.0", "FAUX", False, 0, 0.0, np.int8(0), Decimal(0)], 0),
        (URGENT, ["", " ", "\xa0\t", None, float("nan"), np.float32("nan")], -1),
        (TEAM, ["sales", "Sales", " SALES\xa0", "\uff53ales", "'sales", Team.SALES], 2),
        (Choice("?", ["café au lait", "x"]), ["CAFE\u0301  AU LAIT"], 0),
        (Choice("?", ["10", "007"]), ["007", "7", 7, 7.0], 1),
        (Choice("?", ["false", "true"]), [True, "TRUE"], 1),
        (Choice("?", ["us", "US"]), ["US", " US"], 1),
        (Choice("?", ["None", "=x"]), ["none", "None"], 0),
        (MOOD, ["angry", "Angry", "2", "2.0", 2, 2.0, "Level 2"], 2),
    ],
)
def test_a_label_is_read_as_people_type_it(question, labels, position):
    assert read(question, labels) == [position] * len(labels)


@pytest.mark.slow
def test_the_missing_values_of_pandas_are_blank():
    import pandas as pd

    assert read(URGENT, pd.Series([True, None, False], dtype="boolean")) == [1, -1, 0]
    assert read(TEAM, pd.Series(["Sales", None], dtype="category")) == [2, -1]


@pytest.mark.parametrize("scale", [STARS, Score("?", ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"])])
def test_a_scale_with_numbers_for_names_is_read_in_the_one_way_that_fits_the_column(scale):
    assert read(scale, [3, 5, 1, None]) == [2, 4, 0, -1]
    assert read(scale, [3, 0, 1]) == [3, 0, 1]
    with pytest.raises(ValueError, match=r"Row 1: the label '3' of 'q' could mean .* as level 2 or level 3"):
        read(scale, [3, 1])
    with pytest.raises(ValueError, match="Row 1"):
        read(scale, [3, 0, 5])
    assert read(scale, [3, 1], levels="names") == read(scale, ["level 2", "level 0"]) == [2, 0]
    assert read(scale, [3, 1], levels="numbers") == [3, 1]


def test_levels_named_by_their_own_positions_are_not_ambiguous():
    assert read(Score("?", ["0", "1", "2"]), [1, "2"]) == [1, 2]


@pytest.mark.parametrize(
    ("question", "label", "words"),
    [
        (URGENT, "maybe", "is neither yes nor no"),
        (URGENT, 0.7, "is neither yes nor no"),
        (URGENT, -1, "is neither yes nor no"),
        (URGENT, "1,000", "is neither yes nor no"),
        (TEAM, "Biling", "Did you mean 'billing'"),
        (TEAM, "N/A", "options: 'billing', 'technical', 'sales'"),
        (TEAM, 1, "is not one of its options"),
        (Choice("?", ["us", "US"]), "Us", "could mean 'us' or 'US'"),
        (MOOD, 4, "by number from 0 to 3"),
        (MOOD, 1.5, "is not a level"),
        (MOOD, True, "is not a level"),
        (Score("?", ["low", "low", "high"]), "low", "as level 0 or level 1"),
    ],
)
def test_an_unknown_or_ambiguous_label_names_its_first_row(question, label, words):
    with pytest.raises(ValueError, match=f"^Row 'b': the label .* of 'q' .*{words}"):
        read(question, ["", label, label], ids=["a", "b", "c"])


def test_a_level_that_yaml_writes_as_a_name_and_its_meaning_goes_by_that_name():
    named = Score("?", [{"low": "cosmetic"}, {"high": "an outage"}])
    assert read(named, ["High", "low", 1, '{"high":"an outage"}']) == [1, 0, 1, 1]
    numbered = Score("?", [{"1": "poor"}, {"2": "fair"}, {"3": "good"}])
    assert read(numbered, [1, 3]) == [0, 2]
    with pytest.raises(ValueError, match="could mean"):
        read(numbered, [1, 2])
