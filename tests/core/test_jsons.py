import dataclasses
import datetime
import decimal
import enum
import json
import math
import pickle
import types
import uuid
from collections import OrderedDict, namedtuple
from typing import Any

import numpy
import orjson
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge._core.conversion import MAX_DIGITS
from minos_bridge._core.frozen import same
from minos_bridge._core.jsons import (
    MAX_DEPTH,
    EncodedJson,
    _with_signed_exponents,
    dumps,
    freeze,
    is_json,
    is_safe_for_orjson,
    loads,
    raw_items,
    raw_members,
)


class Ticket(pydantic.BaseModel):
    amount: float = 1.5
    more: Any = None


@dataclasses.dataclass
class Note:
    body: Any


class Colour(enum.Enum):
    RED = "red"


def nested(depth, leaf=0):
    for _ in range(depth):
        leaf = [leaf]
    return leaf


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["None", "NaN", '"None":', "é"])
anything = st.recursive(
    scalars, lambda items: st.lists(items, max_size=3) | st.dictionaries(scalars, items, max_size=1), max_leaves=8
)


@pytest.mark.slow
@given(anything)
def test_a_value_is_written_or_refused_as_the_standard_library_would(value):
    try:
        expected = json.loads(json.dumps(value, allow_nan=False))
    except ValueError:
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            EncodedJson(value)
    else:
        assert same(EncodedJson(value).value, expected)
        assert EncodedJson(value).data == dumps(freeze(value, "value"))


Pair = namedtuple("Pair", "left right")


def member(value):
    return enum.Enum("Kind", {"ONLY": value}).ONLY


objects = st.recursive(
    scalars
    | st.text(max_size=3)
    | st.datetimes(timezones=st.none() | st.just(datetime.UTC))
    | st.timedeltas()
    | st.uuids()
    | st.decimals()
    | st.floats().map(numpy.float64),
    lambda items: st.one_of(
        st.lists(items, max_size=3),
        st.tuples(items, items),
        st.builds(Pair, items, items),
        st.builds(Note, items),
        st.builds(member, items),
        st.builds(OrderedDict, a=items),
    ),
    max_leaves=6,
)


def written(write, value):
    try:
        return write(value)
    except (TypeError, ValueError) as error:
        return str(error)


@pytest.mark.slow
@given(objects)
def test_a_state_has_the_bytes_or_the_error_of_its_frozen_copy(value):
    assert written(lambda item: EncodedJson(item, "It").data, value) == written(
        lambda item: dumps(freeze(item, "It")), value
    )


def test_an_interrupt_while_a_state_is_written_is_not_lost():
    interrupts = [KeyboardInterrupt()]

    class Slow(OrderedDict):
        def items(self):
            if interrupts:
                raise interrupts.pop()
            return []

    with pytest.raises(KeyboardInterrupt):
        EncodedJson([Slow()])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({None: 1, True: 2, 3: 3, 1e16: 4, Colour.RED: 5}, '{"null":1,"true":2,"3":3,"1e+16":4,"red":5}'),
        ({"None": None, "text": "NaN Infinity"}, '{"None":null,"text":"NaN Infinity"}'),
        ([1e308, 1e308, 2**70], "[1e+308,1e+308,1180591620717411303424]"),
        (Ticket(more=datetime.date(2027, 1, 2)), '{"amount":1.5,"more":"2027-01-02"}'),
        ([Note((Colour.RED, decimal.Decimal("1.10")))], '[{"body":["red","1.10"]}]'),
        (types.MappingProxyType({"id": uuid.UUID(int=1)}), '{"id":"00000000-0000-0000-0000-000000000001"}'),
        (OrderedDict(a=numpy.float32(0.5), b=numpy.int64(2)), '{"a":0.5,"b":2}'),
    ],
)
def test_what_users_keep_in_a_state_is_written(value, expected):
    assert EncodedJson(value).data.decode() == expected


@pytest.mark.parametrize(
    "wrap",
    [
        lambda v: [v],
        lambda v: (Pair(1, v),),
        member,
        lambda v: {"a": {"b": v}},
        Note,
        lambda v: [Ticket(more={"a": v})],
    ],
)
@pytest.mark.parametrize(
    ("bad", "named"),
    [(math.nan, "NaN"), (-math.inf, "infinity"), ("a\ud800", "surrogate"), ({"\udfff": 1}, "surrogate")],
)
def test_what_json_cannot_hold_is_named_wherever_it_is(wrap, bad, named):
    with pytest.raises(ValueError, match=f"^The state holds.*{named}"):
        EncodedJson(wrap(bad), "The state")


@pytest.mark.parametrize("value", [Ticket(amount=math.nan), {"a": Ticket(amount=math.nan)}, [decimal.Decimal("NaN")]])
def test_a_nan_that_pydantic_would_rewrite_is_refused(value):
    with pytest.raises(ValueError, match="NaN"):
        EncodedJson(value)


@pytest.mark.parametrize("bad", [b"bytes", {1, 2}, iter([1]), object(), orjson.Fragment(b"{"), {(1, 2): 3}])
def test_a_value_with_no_json_form_is_a_type_error(bad):
    with pytest.raises(TypeError, match=r"^The state"):
        EncodedJson({"secret": bad}, "The state")


@pytest.mark.parametrize("value", [{1: "a", "1": "b"}, [{"true": 0, True: 1}], {"x": {None: 1, "null": 2}}])
def test_keys_that_json_spells_alike_are_refused(value):
    with pytest.raises(ValueError, match="two keys"):
        EncodedJson(value)


@pytest.mark.parametrize("wrap", [lambda v: (v,), lambda v: {"a": v}, lambda v: OrderedDict(a=v), Note])
@pytest.mark.parametrize("innermost", [[], {}, (), [0]])
def test_every_kind_of_container_counts_towards_the_limit(wrap, innermost):
    value, compact = innermost, json.JSONEncoder(separators=(",", ":")).encode
    for _ in range(MAX_DEPTH - 1):
        value = wrap(value)
    assert EncodedJson.parse(EncodedJson(value).data).data == compact(freeze(value, "value")).encode()
    with pytest.raises(ValueError, match=f"more than {MAX_DEPTH} levels"):
        EncodedJson(wrap(value))


CONTAINERS = [lambda v: (v,), lambda v: [(v,)], lambda v: Pair(v, 0), Note, lambda v: OrderedDict(a=v)]


@pytest.mark.parametrize("outer", [lambda v: v, lambda v: {"a": [v]}, Note, member, lambda v: Ticket(more=v)])
@pytest.mark.parametrize("wrap", CONTAINERS)
def test_nesting_that_would_overflow_the_writers_stack_is_refused(wrap, outer):
    value = 0
    for _ in range(300 if outer is member else 10_000):  # an enum hashes its value
        value = wrap(value)
    with pytest.raises(ValueError, match=f"more than {MAX_DEPTH} levels"):
        EncodedJson(outer(value))


@pytest.mark.parametrize("outer", [lambda v: v, Note, lambda v: Ticket(more=v)])
def test_many_references_back_to_the_root_are_refused_without_multiplying(outer):
    thread = {}
    thread["replies"] = [{"thread": thread} for _ in range(3000)]
    with pytest.raises(ValueError, match=f"more than {MAX_DEPTH} levels"):
        EncodedJson(outer(thread))


def test_only_shallow_finite_json_is_safe_for_orjson():
    assert is_safe_for_orjson({"a": [(1.5, None)]})
    assert not any(map(is_safe_for_orjson, [nested(MAX_DEPTH, ()), [math.inf], [object()]]))


def test_a_long_list_that_stands_in_two_places_is_written():
    numbers = [*range(20_000)]
    assert EncodedJson([numbers, numbers]).value == [numbers, numbers]


@pytest.mark.slow
def test_nesting_has_a_limit():
    assert EncodedJson(nested(MAX_DEPTH)).value == nested(MAX_DEPTH)
    cycle = []
    cycle += [cycle, cycle]
    for value in (nested(MAX_DEPTH + 1), nested(MAX_DEPTH, []), nested(100_000), cycle):
        with pytest.raises(ValueError, match=f"more than {MAX_DEPTH} levels"):
            EncodedJson(value)


def test_an_integer_is_taken_only_if_it_can_be_read_back():
    longest = 10**MAX_DIGITS - 1
    assert EncodedJson([longest, -(longest // 10)]).value == [longest, -(longest // 10)]
    try:
        loads(str(-longest))
    except ValueError:  # older releases of the parser count the sign as a digit
        assert not is_json(-longest)
    else:
        assert EncodedJson([-longest]).value == [-longest]
    assert is_json(longest)
    for value in ([longest + 1], {"a": -longest - 1}):
        assert not is_json(value)
        with pytest.raises(ValueError, match=f"more than {MAX_DIGITS} digits"):
            EncodedJson(value)


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        ("[1,100,0]", "[1.0, 1e2, -0]", True),
        ('{"a":1,"b":"é"}', '{"b":"\\u00e9","a":1}', True),
        ("[1]", "[true]", False),
        ("[0.1]", "[0.10000000000000001]", False),
        ("[9007199254740993]", "[9007199254740992]", False),
        ('{"a":null}', "{}", False),
        ('{"a":1,"a":2}', '{"a":2}', False),
        ('{"a":1,"a":2}', '{"a":2,"a":1}', False),
        ("[1,2]", "[2,1]", False),
        ("[]", "{}", False),
        ("[1e-99999999999999999999999]", "[0]", False),
    ],
)
def test_json_text_compares_by_exact_value(a, b, equal):
    a, b = EncodedJson.parse(a.encode()), EncodedJson.parse(b.encode())
    assert (a == b) is equal
    assert not equal or hash(a) == hash(b)
    assert pickle.loads(pickle.dumps(a, protocol=0)).data == a.data


@pytest.mark.parametrize("text", [b"", b"{", b"1 2", b"[NaN]", b"[1e999]", b'"\\ud800"', b'"\xff"'])
def test_malformed_json_text_is_a_value_error(text):
    with pytest.raises(ValueError, match=r"."):
        EncodedJson.parse(text)


def test_only_what_would_come_back_equal_is_json():
    assert is_json({"a": [1, 1.5, None, True, "é"]})
    assert not any(map(is_json, [(1,), {1: 2}, [math.nan], "\ud800", Colour.RED, object(), nested(MAX_DEPTH + 1)]))


def test_long_text_is_written_whole():
    text = 'é"\\\n🎁' * 50_001
    assert EncodedJson(text).data == dumps(text)
    with pytest.raises(ValueError, match=f"surrogate at character {len(text)}"):
        EncodedJson(text + "\ud800")


@pytest.mark.parametrize("place", [0, 511, 512, 9999])
def test_no_item_of_a_long_list_escapes_the_check(place):
    items = [{"n": [0.5]} for _ in range(10_000)]
    items[place]["n"].append(math.nan)
    with pytest.raises(ValueError, match="NaN"):
        EncodedJson(items)


def test_different_values_hash_apart():
    states = [shape for n in range(100) for shape in ({"id": 10**18 + n}, [[n / 8]], {"a": [str(n)]})]
    assert len({hash(EncodedJson(state)) for state in states}) == len(states)
    assert len({hash(freeze(state, "value")) for state in states}) == len(states)


def test_floats_are_spelled_alike_by_every_release_of_the_writers():
    value = {"1e16": [1e15, 1e16, -1.5e300, 1e-5, 1e-7, 'a"2e22]'], "x": 1e22}
    text = b'{"1e16":[1000000000000000.0,1e+16,-1.5e+300,0.00001,1e-7,"a\\"2e22]"],"x":1e+22}'
    assert EncodedJson(value).data == dumps(value) == text
    as_older_releases = _with_signed_exponents(lambda value: dumps(value).replace(b"e+", b"e"))
    assert (as_older_releases(value), as_older_releases(1e16)) == (text, b"1e+16")


def test_members_and_items_keep_their_own_text():
    members = [*raw_members('{ "é": 1.10, "a\\u0062" :[ 1e2 , {"x":"],"} ],"é":"é"}'.encode(), "It")]
    assert members == [("é", b"1.10"), ("ab", b'[ 1e2 , {"x":"],"} ]'), ("é", '"é"'.encode())]
    assert (raw_items(members[1][1]), raw_items(b"[ ]"), [*raw_members(b" {} ", "It")]) == (
        [b"1e2", b'{"x":"],"}'],
        [],
        [],
    )


@pytest.mark.parametrize(
    "text",
    [b"", b"[]", b'{"a":1', b'{"a":1,}', b'{"a":1}{"b":2}', b'{"a":NaN}', b'{"a":"\xff"}', b'{"a":' + b"[" * 10**5],
    ids=range(8),
)
def test_only_a_whole_object_has_members(text):
    with pytest.raises(ValueError, match=r"^The body "):
        [*raw_members(text, "The body")]
