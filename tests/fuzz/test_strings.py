"""Index, target and shape strings: each is read as written, or refused with a `ValueError`."""

import itertools
import json
import re
import warnings

import numpy as np
import pytest
import torch
from hypothesis import assume, example, given
from hypothesis import strategies as st
from tvm.ir import Var

from relay_frontend.cli import input_shapes
from relay_frontend.runtime.signature import TensorInfo
from schedules.kernel.code import substituted
from schedules.llvm.cpu import Cpu
from schedules.targets import parse_target
from tests.fuzz.damage import ODD_VALUES, edited, examples
from tests.helpers import assert_declares
from topi_ext import reindex, reindex_reduce
from topi_ext.language.index_text import parse_index
from topi_ext.language.sizes import as_index, simplified

SHAPE = (5, 19)
POINTS = list(itertools.product(*map(range, SHAPE)))
FORMULAS = st.recursive(
    st.sampled_from(["i0", "i1", "i1", "0", "1", "2", "7", "4000000000"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("({}{}{})".format, inner, st.sampled_from(["//", "/", "%"]), st.integers(1, 9))
        | inner.map("-{}".format)
    ),
    max_leaves=6,
)


def words(*choices, separator=""):
    return st.lists(st.sampled_from(choices) | st.text(max_size=2), max_size=7).map(separator.join)


def in_python(text, point):
    return eval(re.sub("/+", "//", text.strip()), dict(zip(("i0", "i1"), point)))


def is_accepted(text):
    try:
        with warnings.catch_warnings(action="error"):
            parse_index(text, SHAPE)
    except ValueError as error:
        assert "cannot read the index" in str(error) and "\n" not in str(error)
        return False
    return True


@examples(400)
@given(
    FORMULAS
    | words("i0", "i1", "1", "0x", "e", *"+-*/%() \n\0#\\'", "if", "or", "lambda:", "9" * 19, "ｉ")  # noqa: RUF001
)
def test_an_index_has_pythons_value(text):
    if is_accepted(text):
        at = [Var("i", "int64") for _ in SHAPE]
        index = parse_index(text, SHAPE)(at)
        for point in POINTS[::13]:
            value = simplified(substituted(index, dict(zip(at, map(as_index, point)))))
            assert value == in_python(text, point)


def test_nothing_in_an_index_is_a_comment():
    assert not is_accepted("i0 # + 1")


@examples(10)
@example(["22", "0", "0", "0"], False)  # TVM misplaces the steps of an index that runs backwards
@given(st.lists(FORMULAS, min_size=4, max_size=4), st.booleans())
def test_a_kernel_reads_and_writes_where_python_would(parts, is_symbolic):
    text = "({} - i1) // 3 + {} % 4 - ({} + i0 * {}) // 2".format(*parts)
    assume(is_accepted(text) and (not is_symbolic or text.count("*") < 2))
    places = np.array([in_python(text, point) for point in POINTS]).reshape(SHAPE)
    x, y, inside = torch.randn(9), torch.randn(SHAPE), (places >= 0) & (places < 9)
    assert_declares(
        lambda x, y: reindex(x, y.shape, [text], 7),
        lambda x, _: x[places * inside].where(torch.tensor(inside), 7),
        *(x, y),
        shapes=[(9,), ("rows", 19)] * is_symbolic,
    )
    assert_declares(
        lambda y: reindex_reduce(y, "add", [9], [text]),
        lambda y: torch.zeros(9).index_add(0, torch.tensor(places[inside]), y[inside]),
        y,
    )


def check_target(given):
    try:
        target = parse_target(given)
    except (ValueError, TypeError) as error:
        assert "target" in str(error) and "\n" not in str(error)
        return
    assert str(parse_target(target)) == str(target)
    if target.kind.name == "llvm":
        assert Cpu.of(target).cores >= 1


FLAGS = st.builds(
    "-{}={}".format,
    st.sampled_from(
        [
            *("mcpu", "mattr", "mtriple", "num-cores", "arch", "host", "keys", "tag", "libs"),
            *("fast-math", "opt-level", "mabi", "mfloat-abi", "vector-width", "max_num_threads"),
            *("cl-opt", "jit", "device", "kind", "from_device", "thread_warp_size"),
        ]
    ),
    ODD_VALUES
    | st.sampled_from(["core-avx2", "+avx2,-fma", "aarch64-linux-gnu", "sm_90", "llvm", "'", ","]),
)


@examples(300)
@given(
    st.builds("{} {}".format, st.sampled_from(["llvm", "cuda"]), FLAGS)
    | st.builds("{} {} {}".format, st.sampled_from(["llvm", "cuda", "c"]), FLAGS, FLAGS)
    | words("llvm", "cuda", " -", "=", "{", "}", '"', "[" * 5000, '{"kind":', "mcpu")
)
def test_any_text_is_a_target_or_is_refused(text):
    check_target(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=pentium4", "pentium4 is not a 64-bit CPU"),
        ("llvm -mtriple=x86_64-linux-windows", "only for Linux"),
        ("llvm -mattr=avx2", "starts with"),
        ("llvm -mfloat-abi=firm", "firm"),
        ("llvm -host=cuda", "the host of an llvm target is an llvm target"),
        ("llvm -num-cores=-1", "cannot be -1"),
        ('{"kind":' + "[" * 5000, "recursion"),
    ],
    ids=lambda value: value[:24],
)
def test_a_target_that_would_fail_in_llvm_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_target(text)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "llvm", "mcpu": "core-avx2", "mattr": ["+fma"], "mtriple": "x86_64-linux-gnu"},
        {"kind": "cuda", "arch": "sm_90", "keys": ["cuda"], "host": {"kind": "llvm"}},
    ],
    ids=["llvm", "cuda"],
)
@examples(100)
@given(st.data())
def test_any_dict_is_a_target_or_is_refused(options, data):
    given = data.draw(edited(options))
    check_target(given)
    check_target(json.dumps(given))


@examples(300)
@given(
    words("x:", "[", "]", "x:[", ",", "1", "?", "-1", " ", '"', "n", "9" * 5000, "²", "٣"),
    st.none() | words("x:", "int64", " ", ",", "'"),
)
def test_any_text_gives_shapes_or_is_refused(shapes, dtypes):
    try:
        inputs = input_shapes.parse(shapes, dtypes)
    except ValueError as error:
        assert str(error).startswith("--input-") and len(str(error)) < 300
    else:
        assert inputs and all(info.name in shapes for info in inputs)


@examples(100)
@given(
    st.dictionaries(
        st.text(min_size=1).filter(lambda name: '"' not in name),
        st.lists(st.integers(0, 10**9) | st.sampled_from(["n", "batch"]), max_size=5),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([" ", ",", " ,\n"]),
)
def test_shapes_are_read_as_written(shapes, separator):
    text = separator.join(
        f'"{name}":[{", ".join(map(str, shape))}]' for name, shape in shapes.items()
    )
    want = [TensorInfo(name, tuple(shape), "float32") for name, shape in shapes.items()]
    assert input_shapes.parse(text) == want
