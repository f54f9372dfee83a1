"""Rows, NumPy values and pandas values as states and as cells."""

import dataclasses
import datetime
import decimal
import math
import sqlite3
import subprocess
import sys
from collections import namedtuple
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
import pydantic
import pytest

from minos_bridge._core.conversion import cell_to_json
from minos_bridge._core.jsons import EncodedJson

Point = namedtuple("Point", "x keys")
FRAME = pd.DataFrame(
    {
        "note": [None, "a"],
        "paid": [math.nan, 2],
        "n": pd.array([None, 1], "Int64"),
        "at": pd.to_datetime([None, "2027"]),
    }
)


class Order(pydantic.BaseModel):
    where: Point | None = None
    more: Any = None


class Route(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(serialize_by_alias=True)
    start: Point = pydantic.Field(alias="from")
    back: Point

    @pydantic.field_serializer("back")
    def reverse(self, point):
        return point[::-1]


@dataclasses.dataclass
class Note:
    body: Any


def state(value):
    return EncodedJson(value, "The state").data.decode()


def row(query):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute(query).fetchone()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([np.True_, np.uint8(3), np.float16(0.5), np.str_("a"), np.array(7)], '[true,3,0.5,"a",7]'),
        (np.arange(4).reshape(2, 2) > 1, "[[false,false],[true,true]]"),
        (np.ma.array([1.0, 2.0], mask=[False, True]), "[1.0,null]"),
        (np.ma.array([(1, 2.0)], dtype=[("a", "i4"), ("b", "f8")], mask=[(False, True)]), '[{"a":1,"b":null}]'),
        (np.array([{"a": np.int8(1)}, None]), '[{"a":1},null]'),
        (np.array([(1, 0.5)], dtype=[("id", "i4"), ("p", "f8")]), '[{"id":1,"p":0.5}]'),
        (np.array(["2027-01-02T03:04", "NaT"], "M8[ns]"), '["2027-01-02T03:04:00",null]'),
        ([np.datetime64("2027-01-02"), np.datetime64("2027-01")], '["2027-01-02","2027-01"]'),
        (np.datetime64("2027-01-02T00:00:00.000000001"), '"2027-01-02T00:00:00.000000001"'),
        (np.array([5 * 3600 * 10**9, -5], "m8[ns]"), '["PT5H","-PT0.000000005S"]'),
        ([np.timedelta64(3, "M"), np.timedelta64(2, "W"), np.timedelta64(2, "10s")], '["P3M","P14D","PT20S"]'),
        (FRAME.iloc[0], '{"note":null,"paid":null,"n":null,"at":null}'),
        (FRAME.iloc[1], '{"note":"a","paid":2.0,"n":1,"at":"2027-01-01T00:00:00"}'),
        (next(FRAME.itertuples()), '{"Index":0,"note":null,"paid":null,"n":null,"at":null}'),
        ({"a": pd.NaT, "b": pd.NA, "c": pd.Timedelta("5h")}, '{"a":null,"b":null,"c":"PT5H"}'),
        ([pd.Period("2027Q1"), pd.Interval(0, 5)], '["2027Q1","(0, 5]"]'),
        ({"at": Point(1, (2, 3))}, '{"at":{"x":1,"keys":[2,3]}}'),
        (row("select 1 as id, null as note"), '{"id":1,"note":null}'),
        (
            Order(where=Point(1, 2), more={"a": [Note(Point(3, 4))]}),
            '{"where":{"x":1,"keys":2},"more":{"a":[{"body":{"x":3,"keys":4}}]}}',
        ),
        (Route(**{"from": (1, 2)}, back=(3, 4)), '{"from":{"x":1,"keys":2},"back":[4,3]}'),
        ([FRAME["n"].array, pd.Categorical(["a", None]), FRAME.columns[:1]], '[[null,1],["a",null],["note"]]'),
        (pydantic.RootModel[list[Point]]([Point(1, 2)]), '[{"x":1,"keys":2}]'),
        (Order(more=[np.True_, np.timedelta64(5, "h")]), '{"where":null,"more":[true,"PT5H"]}'),
    ],
)
def test_names_units_and_missing_values_are_kept(value, expected):
    assert state(value) == expected


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ({"a": [1, np.complex64(1)]}, TypeError, r"type numpy\.complex64, .* at \['a'\]\[1\]\.$"),
        ({"rows": FRAME}, TypeError, r"type pandas\.DataFrame, .* at \['rows'\]\.$"),
        (Note({"b": b"x"}), TypeError, r"type bytes, .* at \['body'\]\['b'\]\.$"),
        ({"p": np.array([0.5, math.nan])}, ValueError, r"NaN.* at \['p'\]\[1\]\.$"),
        ([FRAME.iloc[0], math.nan], ValueError, r"NaN.* at \[1\]\.$"),
        (Point(math.nan, 1), ValueError, r"NaN.* at \['x'\]\.$"),
        (pd.Series({"a": math.inf}), ValueError, "infinity"),
        (np.array([5]).view("m8"), ValueError, "no unit"),
        (row("select 1 as id, 2 as id"), ValueError, "repeated column: 'id'"),
        (pd.Series([1, 2], ["a", "a"]), ValueError, "repeated"),
        (FRAME.iloc[0].to_dict(), ValueError, "NaN.* Use None for a missing value"),
        (Order(more=pd.NaT), ValueError, "missing date"),
        (Order(more=np.array([math.nan])), ValueError, "NaN"),
    ],
)
def test_anything_else_is_refused_by_its_type_and_place(value, error, message):
    with pytest.raises(error, match=f"The state .*{message}"):
        state(value)


def test_in_a_cell_every_missing_value_is_null():
    missing = [None, math.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "s"), decimal.Decimal("NaN")]
    assert [*map(cell_to_json, missing)] == [None] * 7
    cell = {"p": np.array([0.5, math.nan]), "on": datetime.date(2027, 1, 2), "sum": decimal.Decimal("1.10")}
    assert cell_to_json(cell) == {"p": [0.5, None], "on": "2027-01-02", "sum": "1.10"}
    with pytest.raises(ValueError, match=r"^Column 'p' holds infinity"):
        cell_to_json(math.inf, "Column 'p'")


@pytest.mark.slow
def test_no_data_library_is_imported_to_find_out():
    program = """
import collections, datetime, sys
from minos_bridge.minos import DecisionRequest, Noul
DecisionRequest([collections.namedtuple("Row", "on")(datetime.date.today())], {"q": Noul("?")})
print({"numpy", "pandas", "sqlite3"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


class Text(str):
    pass


@pytest.mark.parametrize(
    ("inside", "cause"),
    [
        ({1: "a", "1": "b"}, "two keys"),
        ([{"true": 0, True: 1}], "two keys"),
        (decimal.Decimal("nan"), "holds NaN"),
        (decimal.Decimal("-inf"), "holds infinity"),
        (Text("\ud800"), "lone surrogate"),
    ],
)
def test_what_is_refused_outside_a_model_is_refused_inside_one(inside, cause):
    for state in (inside, Order(more=inside)):
        with pytest.raises(ValueError, match=cause):
            EncodedJson([state])
