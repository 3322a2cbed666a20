"""The product rules take only what is a product, and keep its three types apart."""

import pytest
import torch
from tvm import te, tirx

from schedules.kernel.knobs import Knobs
from schedules.planning.plans import plan_tensors
from schedules.targets import parse_target
from tests.helpers import assert_close, declared, placeholders
from topi_ext.language.expressions import over
from topi_ext.language.stage import Role, stage
from topi_ext.tensor.matmul import product
from topi_ext.tensor.movement import concat, pad
from topi_ext.tensor.panels import pack_panels, unpack_panels

ROWS, DEPTH, COLUMNS = 7, 8, 16
FROM_ONE = te.comm_reducer(lambda a, b: a + b, lambda ty: tirx.const(1, str(ty)))
DOUBLING = te.comm_reducer(lambda a, b: a + 2 * b, lambda ty: tirx.const(0, str(ty)))

# A formula of (a, b, row, column, k), and its value.
IMPOSTORS = {
    "max-plus": (
        lambda a, b, i, j, k: te.max(a(i, k) + b(k, j), axis=k),
        lambda a, b: (a[:, :, None] + b).amax(1),
    ),
    "max-times": (
        lambda a, b, i, j, k: te.max(a(i, k) * b(k, j), axis=k),
        lambda a, b: (a[:, :, None] * b).amax(1),
    ),
    "a sum of sums": (
        lambda a, b, i, j, k: te.sum(a(i, k) + b(k, j), axis=k),
        lambda a, b: (a[:, :, None] + b).sum(1),
    ),
    "a sum from one": (
        lambda a, b, i, j, k: FROM_ONE(a(i, k) * b(k, j), axis=k),
        lambda a, b: a @ b + 1,
    ),
    "some of the terms": (
        lambda a, b, i, j, k: te.sum(a(i, k) * b(k, j), axis=k, where=k < 3),
        lambda a, b: a[:, :3] @ b[:3],
    ),
    "the matrix upside down": (
        lambda a, b, i, j, k: te.sum(a(i, k) * b(DEPTH - 1 - k, j), axis=k),
        lambda a, b: a @ b.flip(0),
    ),
    "a row for each column": (
        lambda a, b, i, j, k: te.sum(a(j % ROWS, k) * b(k, j), axis=k),
        lambda a, b: (a[torch.arange(COLUMNS) % ROWS].T * b).sum(0).expand(ROWS, -1),
    ),
}


def labelled(formula, a, b):
    def element(i, j):
        return formula(a, b, i, j, over(DEPTH))

    return stage([ROWS, COLUMNS], element, "impostor", Role.PRODUCT, batch_axes=0, groups=1)


def rules_of(result, inputs, target):
    return plan_tensors([*inputs, result], parse_target(target), Knobs()).rules


def operands():
    return torch.randn(ROWS, DEPTH), torch.randn(DEPTH, COLUMNS)


def test_a_label_makes_no_product():
    def declare(a, b):
        return concat(*(labelled(formula, a, b) for formula, _ in IMPOSTORS.values()), axis=0)

    tensors = operands()
    want = torch.cat([reference(*tensors) for _, reference in IMPOSTORS.values()])
    assert_close(declared(declare, *tensors)(want, *tensors), want)


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_each_target_declines_impostors_and_takes_the_real_one(target):
    a, b = placeholders(operands())
    for formula, _ in IMPOSTORS.values():
        assert "product" not in rules_of(labelled(formula, a, b), [a, b], target)
    real = labelled(lambda a, b, i, j, k: te.sum(a(i, k) * b(k, j), axis=k), a, b)
    assert "product" in rules_of(real, [a, b], target)


def test_an_unlabelled_reducer_that_only_looks_like_a_sum_is_no_product():
    a, b = placeholders(operands())
    for reducer in (FROM_ONE, DOUBLING):
        k = over(DEPTH)
        result = stage([ROWS, COLUMNS], lambda i, j: reducer(a(i, k) * b(k, j), axis=k), "sum")  # noqa: B023
        assert "product" not in rules_of(result, [a, b], "llvm")


def test_a_matrix_that_only_claims_to_be_read_out_of_panels():
    def declare(a, b):
        panels = pack_panels(b, 8)
        matrix = stage(b.shape, lambda k, j: -panels(0, j // 8, k, j % 8), "negated", Role.PACKED)
        return product([ROWS], lambda row, k, _: a(*row, *k), matrix)

    a, b = operands()
    assert_close(declared(declare, a, b)(a @ b, a, b), -a @ b)


@pytest.mark.parametrize(("width", "terms"), [(8, 1), (3, 1), (8, 2), (5, 4)])
def test_panels_of_any_format_hold_the_same_matrix(width, terms):
    def declare(a, b):
        matrix = unpack_panels(pack_panels(b, width, terms=terms), b.shape, terms=terms)
        return product([ROWS], lambda row, k, _: a(*row, *k), matrix)

    a, b = operands()
    assert_close(declared(declare, a, b)(a @ b, a, b), a @ b)


@pytest.mark.parametrize(
    ("left", "right", "total", "result"),
    [
        (torch.uint8, torch.int8, "int32", torch.float32),
        (torch.float32, torch.float32, "float64", torch.float32),
    ],
)
def test_operands_total_and_result_each_have_a_type(left, right, total, result):
    a = torch.randint(0, 256, (9, 300)).to(left)
    b = torch.randint(-128, 128, (300, 19)).to(right)

    def declare(a, b):
        sums = product([9], lambda row, k, _: a(*row, *k), b, total_dtype=total)
        return te.compute(sums.shape, lambda *at: sums(*at).astype("float32"))

    inputs = placeholders([a, b])
    assert all("product" in rules_of(declare(*inputs), inputs, t) for t in ("llvm", "cuda"))
    want = (a.long() @ b.long()).to(result)
    assert torch.equal(declared(declare, a, b)(want, a, b), want)


def test_windows_that_only_claim_to_have_many_zeros():
    def declare(image, matrix):
        padded = pad(image, [0, 1, 1, 0], [0, 1, 1, 0])
        windows = stage([2, 3, 3], lambda y, i, j: padded(0, y + i, j, 0), "w", has_many_zeros=True)
        return product([2], lambda row, k, _: windows(*row, *k), matrix)

    image, matrix = torch.ones(1, 2, 2, 1), torch.ones(3, 3, COLUMNS)
    want = torch.full((2, COLUMNS), 4.0)
    assert_close(declared(declare, image, matrix)(want, image, matrix), want)
