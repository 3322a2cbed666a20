import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import te, tirx, topi

from examples.meta_operators import convolution, grouped_convolution
from schedules.kernel.code import nodes_in
from schedules.kernel.knobs import Knobs
from schedules.planning.plans import plan_tensors
from schedules.targets import parse_target
from tests.helpers import assert_declares, nhwc, placeholders
from topi_ext import broadcast, reindex, reindex_reduce

X, Y = te.placeholder((4, 5)), torch.randn(3, 4, 5)
CONVOLUTIONS = [
    (convolution, partial(F.conv2d, stride=2, padding=1), torch.randn(24, 12, 3, 3)),
    (grouped_convolution, partial(F.conv2d, padding=1, groups=3), torch.randn(24, 4, 3, 3)),
]


def reduced(op, y):
    """`reindex_reduce(y, op, [6, 4], ["i0*2-i2+2", "i1"])`."""
    identity = {"add": 0, "multiply": 1, "maximum": -math.inf, "minimum": math.inf}[op]
    out = torch.full((6, 4), float(identity))
    for i in range(3):
        for k in range(5):
            if 0 <= (row := i * 2 - k + 2) < 6:
                out[row] = getattr(torch, op)(out[row], y[i, :, k])
    return out


def test_a_long_scattered_sum():
    y, want = torch.full((1_000_000,), 0.1), torch.full((2,), 50_000.0)
    assert_declares(lambda y: reindex_reduce(y, "add", [2], ["i0%2"]), lambda _: want, y)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("declare", "reference", "weight"), CONVOLUTIONS)
def test_a_convolution_is_a_product_that_stores_nothing_large(declare, reference, weight, layout):
    x = torch.randn(2, 12, 19, 17)  # larger than the packed weight, whatever the CPU
    data, declare = nhwc(x) if layout == "NHWC" else x, partial(declare, layout=layout)
    assert_declares(declare, lambda *_: reference(x, weight), data, weight)
    inputs = placeholders([data, weight])
    plan = plan_tensors([*inputs, declare(*inputs)], parse_target("llvm"), Knobs())
    sizes = [int(a.buffer.shape[0]) for a in nodes_in(plan.function.body, tirx.AllocBuffer)]
    assert "product" in plan.rules and max(sizes) <= 2 * x.numel()


@pytest.mark.parametrize("op", ["add", "multiply", "maximum", "minimum"])
def test_reindex_reduce_drops_what_falls_outside(op):
    assert_declares(
        lambda y: reindex_reduce(y, op, [6, 4], ["i0*2-i2+2", "i1"]), partial(reduced, op), Y
    )


@pytest.mark.parametrize("shift", [1, 40])
def test_reindex_fills_what_falls_outside(shift):
    assert_declares(
        lambda y: reindex(y, [5, 50, 2], ["i1 % 3", f"(i1 - {shift}) // 2", "-i0+4+i2"], -7),
        lambda y: torch.tensor(
            [
                y[j % 3, (j - shift) // 2, 4 - i + k] if 0 <= j - shift < 8 and k <= i else -7
                for i in range(5)
                for j in range(50)
                for k in range(2)
            ]
        ).view(5, 50, 2),
        Y,
    )


def test_broadcast():
    assert_declares(
        lambda y: broadcast(y, [2, 3, 6, 4, 5], [-3]),
        lambda y: y[None, :, None].expand(2, 3, 6, 4, 5),
        Y,
    )
    with pytest.raises(ValueError, match=r"cannot make \(4, 6\) of \(4, 5\)"):
        broadcast(X, [4, 6])


def test_a_convolution_from_topi_is_a_product_too():
    x, weight = torch.randn(1, 5, 9, 7), torch.randn(9, 5, 3, 3)
    assert_declares(
        lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 1), partial(F.conv2d, padding=1), x, weight
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os')", "is not allowed"),
        ("i0.real", "is not allowed"),
        ("i0**2", "is not allowed"),
        ("1.5", "is not allowed"),
        ("i2", "there is no i2"),
        ("i0//0", "divisor must be a positive number"),
        ("i0 % i1", "divisor must be a positive number"),
        ("i0*" + "9" * 30, "may overflow"),
        ("i0+", "invalid syntax"),
        ("-" * 900 + "i0", "nested over"),
        ("i0+" * 10**6, "may have 1000 characters"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_index_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        reindex(X, [4, 5], [text, "i1"])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.text("i012+-*/%() .e\0\n_é", max_size=8))
def test_any_text_is_an_index_or_a_value_error(text):
    try:
        assert reindex(X, [4, 5], [text, "i1"]).ndim == 2
    except ValueError as error:
        assert "cannot read the index" in str(error)
