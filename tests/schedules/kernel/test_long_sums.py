"""Sums of many equal terms, which all round the same way."""

import pytest
import torch
from tvm import te, topi

from tests.helpers import declared
from topi_ext.tensor.matmul import matmul, product
from topi_ext.tensor.movement import view


def gram(a):
    return matmul(view(a, (1, 0)), a)


def gram_of_images(a):
    return product([a.shape[-1]], lambda row, k, _: a(*k, *row), a)


def every_other_square(a):
    k = te.reduce_axis((0, a.shape[0] // 2))
    return te.compute((), lambda: te.sum(a[2 * k, 0] * a[2 * k, 0], axis=k))


GRAM = gram, lambda a: a.T @ a
IMAGES = gram_of_images, lambda a: a.flatten(0, -2).T @ a.flatten(0, -2)
COLUMNS = lambda a: topi.sum(a, 0), lambda a: a.sum(0)
WHOLE = topi.sum, torch.sum
SERIAL = every_other_square, lambda a: a[:-1:2, 0].square().sum()
# The declaration and its reference, the shape that is run, and the one that is compiled.
CASES = {
    "symbolic depth": (GRAM, (1_000_000, 16), ("k", 16)),
    "prime depth": (GRAM, (999_983, 4), None),
    "depth of one piece": (GRAM, (30_011, 4), None),
    "short lines": (IMAGES, (300, 300, 7, 4), ("n", "h", "w", 4)),
    "many chunks": (IMAGES, (20_000, 128, 2), ("n", 128, 2)),
    "columns": (COLUMNS, (500_000, 16), ("k", 16)),
    "rows with a ragged end": (WHOLE, (300_000, 19), None),
    "one row": (WHOLE, (5_000_003,), ("k",)),
    "term by term": (SERIAL, (1_000_000, 3), ("k", 3)),
}


def assert_exact(got, want):
    torch.testing.assert_close(got.double(), want, rtol=3e-5, atol=0)


@pytest.mark.parametrize("case", CASES)
def test_the_error_does_not_grow(case):
    (declare, reference), shape, compiled = CASES[case]
    a = torch.full(shape, 0.1)
    run, want = declared(declare, a, shapes=[compiled or shape]), reference(a.double())
    assert_exact(run(want.float(), a), want)
    for count in (0, 3, 2049) if compiled else ():
        few = torch.rand(count, *shape[1:]) if count < shape[0] else a
        assert_exact(run(want.float(), few), reference(few.double()))


def test_an_infinite_term_stays_infinite():
    a = torch.ones(9000, 3)
    a[5, 0], a[7, 1] = torch.inf, torch.nan
    got = declared(COLUMNS[0], a)(a[0], a)
    torch.testing.assert_close(got, a.sum(0), equal_nan=True)
