"""A user's formula never reads out of bounds, and pays only for the checks that it needs."""

import pytest
import torch
from tvm import te, tirx

from schedules.planning.own_declaration import OwnDeclaration
from tests.helpers import assert_close, placeholders
from tests.own import built

TABLE, PICKS = torch.arange(40.0).view(5, 8), torch.tensor([4, 0, 2])
SYMBOLIC = [("n", 8), ("m",)]


def picking(index):
    def pick(table, picks):
        return te.compute(
            (picks.shape[0], 8), lambda i, c: index(picks[i], table.shape[0], lambda j: table[j, c])
        )

    return pick


def inside(i, n):
    return te.all(i >= 0, i < n)


SAFE = {
    "clamped": lambda i, n, read: read(te.min(te.max(i, 0), n - 1)),
    "clamped the other way": lambda i, n, read: read(te.max(te.min(i, n - 1), 0)),
    "guarded": lambda i, n, read: te.if_then_else(inside(i + 1, n), read(i + 1), 0.0),
    "guarded by its opposite": lambda i, n, read: te.if_then_else(
        te.any(i < 0, i >= n), 0.0, read(i)
    ),
    "selected": lambda i, n, read: tirx.Select(inside(i, n), read(i), tirx.const(0, "float32")),
    "wrapped": lambda i, n, read: read(i % n),
}


@pytest.mark.parametrize("shapes", [None, SYMBOLIC], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", SAFE)
def test_a_safe_index_needs_no_status(name, shapes):
    checked = OwnDeclaration("pick", picking(SAFE[name])).checked(
        *placeholders([TABLE, PICKS], shapes)
    )
    assert not checked.statuses


def test_a_select_reads_nothing_outside():
    model = built(picking(SAFE["selected"]), TABLE, PICKS)
    assert_close(
        model(TABLE, torch.tensor([1, 2**40, -(2**40)])), TABLE[1] * torch.eye(3)[0, :, None]
    )


@pytest.mark.parametrize(
    ("index", "bad"),
    [
        (lambda i, n, read: read(i), -(2**40)),
        (lambda i, n, read: read(te.max(i, 0)), 5),
        (lambda i, n, read: te.if_then_else(te.all(i >= 0, i <= n), read(i), 0.0), 5),
    ],
)
def test_an_index_from_data_is_checked_as_it_runs(index, bad):
    model = built(picking(index), TABLE, PICKS, shapes=SYMBOLIC)
    with pytest.raises(
        ValueError, match=f"pick reads its input 'table' out of bounds, at the index {bad}"
    ):
        model(TABLE, torch.tensor([1, bad]))
    assert_close(model(TABLE, PICKS), TABLE[PICKS])
    assert model(TABLE[:0], PICKS[:0]).shape == (0, 8)
    with pytest.raises(ValueError, match="pick reads its input 'table', which is empty"):
        model(TABLE[:0], PICKS)


def shifted(x, y):
    return te.compute(x.shape, lambda i: x[i] + y[2 * i + 1])


def test_an_index_of_sizes_is_a_condition_on_them():
    x = torch.arange(6.0)
    with pytest.raises(ValueError, match=r"shifted reads its input 'y' out of bounds.*\(5\)"):
        built(shifted, x[:3], x[:5])
    model = built(shifted, x[:3], x, shapes=[("n",), ("m",)])
    assert_close(model(x[:3], x), x[:3] + x[1::2])
    with pytest.raises(ValueError, match="shifted reads its input 'y' out of bounds"):
        model(x[:3], x[:5])


def test_a_sum_whose_length_comes_from_data():
    def prefix(table, counts):
        def total(i, c):
            k = te.reduce_axis((0, counts[i]))
            return te.sum(table[k, c], axis=k)

        return te.compute((counts.shape[0], 8), total)

    model = built(prefix, TABLE, PICKS)
    assert_close(model(TABLE, PICKS), torch.stack([TABLE[:n].sum(0) for n in PICKS]))
    with pytest.raises(ValueError, match="'table' out of bounds, at the index 6"):
        model(TABLE, torch.tensor([1, 7, 5]))


@pytest.mark.parametrize(("dtype", "big"), [(torch.int32, 1_431_655_765), (torch.int64, 2**62)])
def test_a_guard_that_overflows_lets_nothing_through(dtype, big):
    def spaced(x, picks):
        def element(p):
            at = picks[p] * 3 + 2
            return te.if_then_else(te.all(picks[p] >= 0, at < 40), x[at], 0.0)

        return te.compute(picks.shape, element)

    x, picks = TABLE.flatten(), torch.tensor([1, big], dtype=dtype)
    model = built(spaced, x, picks)
    if dtype is torch.int32:
        assert model(x, picks).tolist() == [5, 0]
    else:
        with pytest.raises(ValueError, match="out of bounds"):
            model(x, picks)


def test_no_read_is_hoisted_out_of_a_sum_that_may_be_empty():
    def tails(x, starts, gains):
        def total(p, c):
            start = te.max(starts[p], 0)
            k = te.reduce_axis((start, 5))
            return te.sum(x[k, c] * te.exp(gains[start]), axis=k)

        return te.compute((starts.shape[0], 8), total)

    args = TABLE, torch.tensor([3, 5, 10**12]), torch.zeros(5)
    assert_close(built(tails, *args)(*args), TABLE[3:].sum(0) * torch.eye(3)[0, :, None])


def test_a_divisor_of_0_and_a_float_index_are_errors():
    model = built(picking(lambda i, n, read: read(7 % i % n)), TABLE, PICKS)
    assert_close(model(TABLE, PICKS + 1), TABLE[7 % (PICKS + 1)])
    with pytest.raises(ValueError, match="pick divides an integer by 0"):
        model(TABLE, PICKS)
    with pytest.raises(TypeError, match="an index must be an integer, not float32"):
        built(picking(lambda i, n, read: read(i)), TABLE, PICKS.float())
