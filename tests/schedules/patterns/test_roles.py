"""A role is only a claim. A stage that has one with another formula gives that formula's values."""

import numpy as np
import pytest
import torch
import tvm
from tvm import te, tirx

import schedules
from schedules.kernel.knobs import Knobs
from schedules.planning.planner import plan_tensors
from schedules.targets import parse_target
from tests.helpers import assert_declares, placeholders
from tests.schedules.cuda.kernels import assert_on_gpu
from topi_ext.language.empty_reductions import or_identity
from topi_ext.language.expressions import over
from topi_ext.language.stage import Role, in_strips, role_of, stage
from topi_ext.tensor import indexing, movement, reduction, selection

X = torch.tensor([[3, 0, 2, 1], [1, 1, 0, 3], [2, 3, 3, 0]])
PLACES = torch.arange(4)


def posing_as(genuine, formula):
    """The same shape, name, role and notes."""
    return te.compute(genuine.shape, formula, genuine.op.name, attrs=dict(genuine.op.attrs))


def summed(term, extent):
    k = over(extent)
    return te.sum(term(k.var), axis=k)


def scatter(x):
    return indexing.scatter(x, x, shape=x.shape, axes=(0, None), function="sum")


def scan(x):
    return reduction.running(x, "sum", 1).op.input_tensors[0]


def sort(x):
    return selection.places_in_order(x, 1, 4)


def compaction(x):
    mask = stage(x.shape, lambda *at: x(*at) > 2, "mask")
    return selection.true_positions(mask, selection.running_counts(mask)[0], 6)


def greedy(x, limit=None):
    """Each item conflicts with the next."""
    conflicts = stage([4, 4], lambda i, j: (j - i).equal(1).astype("int32"), "conflicts")
    return selection.greedy_choice(conflicts, stage([4], lambda i: x[0, 0], "classes"), limit)


def pad(x):
    return movement.pad(reduction.fold(x, "sum", [1], False), [1], [1])


def scattered_where(lands, term=lambda x, i, j, k: x[i, k], otherwise=0):
    def declare(x):
        def chosen(i, j, k):
            condition = tirx.And(tirx.const(True, "bool"), lands(x[i, k], j))
            return tirx.Select(condition, term(x, i, j, k), tirx.const(otherwise, "int64"))

        return posing_as(scatter(x), lambda i, j: summed(lambda k: chosen(i, j, k), 4))

    return declare


def sort_of_other_ranks(x):
    """Its own formula is the genuine one."""
    ranks = posing_as(sort(x).op.input_tensors[0], lambda i, j: 3 - j + tirx.Mul(x[i, j], j - j))

    def place(i, j):
        return summed(lambda k: ranks[i, k].equal(j).astype("int64") * k, 4)

    return posing_as(sort(x), place)


def compaction_of_others(x):
    flat, totals, within = compaction(x).op.input_tensors

    def position(slot):
        return summed(lambda k: flat[k].astype("int64") * (totals[0] + within[k] + slot), 12)

    return posing_as(compaction(x), position)


def greedy_with_other_loops(x):
    def loops(inputs, outputs):
        i = tirx.Var("i", "int32")
        store = tirx.BufferStore(outputs[0], inputs[0][0, i] + inputs[1][i].astype("int32"), [i])
        return tirx.For(i, 0, 4, tirx.ForKind.SERIAL, store)

    op = greedy(x).op
    return te.extern([4], list(op.inputs), loops, op.name, "int32", attrs=dict(op.attrs))


def pad_with_other_border(x):
    (inside,) = pad(x).op.input_tensors
    return posing_as(pad(x), lambda i: movement.read_or(inside, [i - 1], i, [0]))


def view_of_no_permutation(x):
    posing = posing_as(movement.permute(x, (1, 0)), lambda j, i: x[i, 3 - j])
    return movement.view(posing, (1, 0))


def strips_of_no_copy(x):
    totals = scan(x)
    return posing_as(in_strips(totals, 1), lambda *at: totals(*at) + 1)


def other_identity(x):
    total = reduction.fold(x, "sum", [1], False)
    posing = posing_as(or_identity(total), lambda i: total[i] + 1)
    return stage([3], posing, "reader")


def sums_where(lands, terms, otherwise=0):
    return torch.where(lands(X[:, None], PLACES[:, None]), terms, otherwise).sum(-1)


IMPOSTORS = {
    "scatter to many": (scattered_where(tirx.LE), sums_where(torch.le, X[:, None])),
    "scatter of no identity": (
        scattered_where(tirx.EQ, otherwise=5),
        sums_where(torch.eq, X[:, None], 5),
    ),
    "scatter whose place follows the result": (
        scattered_where(lambda value, j: tirx.EQ(value - j, j)),
        sums_where(lambda value, j: value - j == j, X[:, None]),
    ),
    "scan of every term": (
        lambda x: posing_as(scan(x), lambda i, j: summed(lambda k: x[i, k], 4)),
        X.sum(1, keepdim=True).expand(3, 4),
    ),
    "scan whose terms follow the result": (
        lambda x: posing_as(scan(x), lambda i, j: summed(lambda k: x[i, k] * j, j + 1)),
        X.cumsum(1) * PLACES,
    ),
    "sort of other ranks": (sort_of_other_ranks, PLACES.flip(0).expand(3, 4)),
    "compaction": (compaction_of_others, 6 + 4 * torch.arange(6)),
    "greedy": (greedy_with_other_loops, torch.tensor([3, 4, 3, 3], dtype=torch.int32)),
    "padding": (pad_with_other_border, torch.tensor([0, 6, 5, 8, 4])),
    "reshape": (
        lambda x: posing_as(movement.reshape(x, (4, 3)), lambda j, i: x[i, j]),
        X.T,
    ),
    "permute": (view_of_no_permutation, X.flip(1)),
    "strips": (strips_of_no_copy, X.cumsum(1) + 1),
    "or_identity": (other_identity, X.sum(1) + 1),
}
ROLES = sorted(set(Role) - {Role.FAULT, Role.PRODUCT, Role.PACKED, Role.WINOGRAD})


def with_every_role(x):
    """For each role, with none of its notes: an elementwise stage, and then a reduction."""
    for role in ROLES:
        shifted = stage(x.shape, lambda i, j, x=x: x[i, (j + 1) % 4] + 1, "shifted", role)
        x = stage(x.shape, lambda i, j, y=shifted: summed(lambda _: y[i, j], 2), "twice", role)
    return x


IMPOSTORS["every role"] = (
    with_every_role,
    (X.roll(-len(ROLES), 1) + 2) * 2 ** len(ROLES) - 2,
)


@pytest.mark.parametrize("name", IMPOSTORS)
def test_an_impostor_gives_its_formula_on_the_cpu(name):
    declare, want = IMPOSTORS[name]
    assert_declares(declare, lambda _: want, X)


def test_impostors_give_their_formulas_on_the_gpu(gpu):
    """All in one library, since compiling takes the time."""
    declares, wants = zip(*(IMPOSTORS[name] for name in IMPOSTORS if name != "greedy"))

    def declare(x):
        parts = [movement.reshape(own(x), [want.numel()]) for own, want in zip(declares, wants)]
        return movement.concat(*parts, axis=0)

    assert_on_gpu(gpu, declare, lambda _: torch.cat([want.flatten() for want in wants]), X)


def test_other_loops_than_the_greedy_ones_are_refused_for_a_gpu():
    (x,) = placeholders([X])
    with pytest.raises(ValueError, match="'survivors' for cuda"):
        schedules.build([x, greedy_with_other_loops(x)], "cuda -arch=sm_80")


def test_a_status_of_another_type_is_refused():
    (x,) = placeholders([X])
    status = stage([3], lambda i: x[i, 0], "mine", Role.FAULT)
    with pytest.raises(ValueError, match=r"'mine' has the role of a status.*shape \(3\)"):
        schedules.build([x, stage([3], status, "reader")])


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_80"])
@pytest.mark.parametrize("rows", [3, "n"])
@pytest.mark.parametrize("declare", [scatter, scan, sort, compaction, greedy, pad])
def test_the_genuine_stage_gets_its_algorithm(declare, rows, target):
    (x,) = placeholders([X], [(rows, 4)])
    result = declare(x)
    rules = plan_tensors([x, result], parse_target(target), Knobs()).rules
    if declare is pad:
        assert "inside" in rules
    else:
        assert rules[-1] == role_of(result) == declare.__name__


def test_a_scatter_within_strips_leaves_the_other_strips_alone():
    def declare(x):
        strips = in_strips(scatter(x), 1)
        return stage(x.shape, lambda *at: strips(*at) + 1, "epilogue")

    assert_declares(declare, lambda _: sums_where(torch.eq, X[:, None]) + 1, X)


@pytest.mark.parametrize(("limit", "want"), [(None, [1, 0, 1, 0]), (1, [1, 0, 1, 1])])
def test_a_greedy_choice_declares_its_limit(limit, want):
    (x,) = placeholders([X])
    args = [x, greedy(x, limit)]
    for kernel in (schedules.build(args), tvm.compile(te.create_prim_func(args), "llvm")):
        result = tvm.runtime.tensor(np.full(4, 99, "int32"))
        kernel(tvm.runtime.tensor(X.numpy()), result)
        assert result.numpy().tolist() == want


def test_a_compaction_on_the_gpu_ends_in_zeros(gpu):
    assert_on_gpu(gpu, compaction, lambda _: torch.tensor([0, 7, 9, 10, 0, 0]), X)
