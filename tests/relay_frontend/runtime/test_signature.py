import collections
import dataclasses
import json
import sys

import numpy as np
import pytest
from transformers.modeling_outputs import ImageClassifierOutput

from relay_frontend.runtime import structure
from relay_frontend.runtime.expression import evaluate
from relay_frontend.runtime.signature import Condition, Signature, TensorInfo

Pair = collections.namedtuple("Pair", "left right")
A, B, C = np.zeros(1), np.ones(1), np.full(1, 2.0)


@dataclasses.dataclass
class Detection:
    boxes: np.ndarray
    note: str


def is_array(value):
    return isinstance(value, np.ndarray)


@pytest.mark.parametrize(
    "value",
    [
        A,
        (),
        [A, (B,), None, 1.5, True, 'a "text"'],
        {"b": A, 3: [B], "3": C},
        collections.OrderedDict(z=A, a=B),
        Pair(A, {"x": B}),
        Detection(A, "none"),
        ImageClassifierOutput(logits=A),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_structure_survives_json(value):
    tree, leaves = structure.describe(value, is_array)
    rebuilt = structure.rebuild(json.loads(json.dumps(tree)), iter(leaves))
    assert type(rebuilt) is type(value)
    assert repr(rebuilt) == repr(value)


def test_classes_whose_module_is_absent_become_plain_containers(monkeypatch):
    tree, leaves = structure.describe(Pair(A, Detection(B, "none")), is_array)
    monkeypatch.delitem(sys.modules, __name__)
    rebuilt = structure.rebuild(tree, iter(leaves))
    assert (rebuilt.left, rebuilt.right) == (A, {"boxes": B, "note": "none"})


def test_an_unknown_object_is_refused():
    with pytest.raises(TypeError, match="got a set"):
        structure.describe([{1}], is_array)


CALL, _ = structure.describe_call(
    [A], {"k": 2, "maps": {"p": B, "q": [C]}}, ["x", "maps", "mask"], is_array
)
MAPS = {"q": (C,), "p": B}


def test_arguments_bind_by_position_or_name_in_any_order():
    assert structure.bind(CALL, (A, MAPS), {"k": 2}) == [A, B, C]
    assert structure.bind(CALL, (), {"maps": MAPS, "k": 2, "x": A}) == [A, B, C]


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((A,), {}, TypeError, r"takes 3 inputs \(x, k, maps\), but got 1 \(x\)"),
        ((A, MAPS, A), {"k": 2}, TypeError, r"got 4 \(x, maps, mask, k\)"),
        ((A,) * 4, {}, TypeError, "got 4 by position"),
        ((A, MAPS), {"k": 2, "x": A}, TypeError, "'x' was given both"),
        ((A, MAPS), {"k": 2.0}, ValueError, "constant 2, but got 2.0"),
        ((A, {"p": B}), {"k": 2}, ValueError, r"keys \['p', 'q'\], got \['p'\]"),
        ((A, {"p": B, "q": []}), {"k": 2}, ValueError, r"maps\['q'\] must have 1 items, got 0"),
        ((A, [B, C]), {"k": 2}, TypeError, "maps must be a dict, got a list"),
    ],
)
def test_another_structure_is_refused(args, kwargs, error, message):
    with pytest.raises(error, match=message):
        structure.bind(CALL, args, kwargs)


SIGNATURE = dataclasses.replace(
    Signature.flat([TensorInfo("x", ("n", "h"), "int8"), TensorInfo("y", ("n",), "int8")], []),
    ranges={"n": (0, 8), "h": (3, None)},
    conditions=(Condition("h % 2 == 1", "the height must be odd"),),
)


def test_a_signature_survives_json_and_finds_the_sizes():
    assert Signature.from_json(SIGNATURE.to_json()) == SIGNATURE
    assert SIGNATURE.check([((0, 5), "int8"), ((0,), "int8")]) == {"n": 0, "h": 5}


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ((2, 5), (3,), "axis 0 of input 'y' is 3, but must equal axis 0 of input 'x', which is 2"),
        ((9, 5), (9,), "axis 0 of input 'x' is 9, but must be from 0 to 8"),
        ((2, 1), (2,), "axis 1 of input 'x' is 1, but must be at least 3"),
        ((2, 4), (2,), "the height must be odd: .* h = 4"),
    ],
)
def test_sizes_that_the_code_is_not_valid_for_are_refused(x, y, message):
    with pytest.raises(ValueError, match=message):
        SIGNATURE.check([(x, "int8"), (y, "int8")])


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("(n - 9) // 2 + -n % 4", 0),
        ("floor(n / 2) * ceil(n * 0.5) + trunc(-1.7)", 11),
        ("1 < min(n, 3) <= max(2, 3) and not n != 7", True),
        ("n == 7 or 1 // 0", True),
    ],
)
def test_expressions(expression, value):
    assert evaluate(expression, {"n": 7}) == value


@pytest.mark.parametrize("expression", ["m", "n.real", "print(n)", "n ** n", "'a'", "n +"])
def test_anything_but_arithmetic_is_refused(expression):
    with pytest.raises(ValueError, match=r"cannot evaluate|not an expression"):
        evaluate(expression, {"n": 7})
