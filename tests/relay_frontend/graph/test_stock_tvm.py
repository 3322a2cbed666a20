"""Our declarations in TVM's own pipeline, and TVM's functions in ours."""

import numpy as np
import pytest
import torch
import tvm
from tvm import relax, s_tir, te, topi

import relay_frontend as relay
import schedules
import topi_ext
from tests.helpers import assert_close


def module(emit, shape):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(shape, "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(emit(builder, x)))
    return builder.finalize()


def by_tvm(mod, x):
    run = relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())["main"]
    return run(tvm.runtime.tensor(x)).numpy()


def test_a_declaration_by_either_route():
    x = np.arange(12, dtype="float32").reshape(4, 3)
    args = ("add", [6], ["i0+i1"])
    emitted = module(lambda b, x: b.emit_te(topi_ext.reindex_reduce, x, *args), x.shape)
    called = module(lambda _, x: relay.op.reindex_reduce(x, *args), x.shape)
    assert relay.build(emitted)(x).tolist() == by_tvm(called, x).tolist() == [0, 4, 12, 21, 18, 11]


def test_a_users_where_is_kept_or_refused():
    def positives(x):
        k = te.reduce_axis((0, x.shape[1]))
        return te.compute(x.shape[:1], lambda i: te.sum(x[i, k], axis=k, where=x[i, k] > 0))

    x, operator = np.float32([[1, -2, 4], [-8, 16, -32]]), relay.register_op("positives", positives)
    mod = module(lambda _, x: operator(x), x.shape)
    assert relay.build(mod)(x).tolist() == by_tvm(mod, x).tolist() == [5, 16]

    def both(x):
        k = te.reduce_axis((0, x.shape[1]))
        sums = te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *_: (0.0, 0.0))
        return te.compute(x.shape[:1], lambda i: sums((x[i, k], -x[i, k]), k, where=x[i, k] > 0))[0]

    mod = module(lambda _, x: relay.register_op("both", both)(x), x.shape)
    assert relay.build(mod)(x).tolist() == [5, 16]
    with pytest.raises(ValueError, match=r"both.*would drop the where="):
        by_tvm(mod, x)


def reordered(schedule, rows, columns):
    schedule.reorder(columns, rows)


def in_parallel(schedule, rows, _):
    schedule.parallel(rows)


def tiled(schedule, rows, _):
    outer, inner = schedule.split(rows, [None, 4])
    schedule.parallel(outer)
    schedule.compute_at(schedule.get_sblock("doubled"), inner)
    schedule.vectorize(schedule.split(schedule.get_loops("doubled")[-1], [None, 4])[1])


def on_threads(schedule, rows, _):
    schedule.bind(rows, "threadIdx.x")


def scheduled_sum(transform, rows=7):
    x = te.placeholder((rows, 8))
    doubled = te.compute(x.shape, lambda i, j: x[i, j] * 2, "doubled")
    k = te.reduce_axis((0, 8))
    total = te.compute((rows,), lambda i: te.sum(doubled[i, k], axis=k), "total")
    schedule = s_tir.Schedule(te.create_prim_func([x, total]))
    transform(schedule, *schedule.get_loops("total"))

    def emit(builder, x):
        kernel = builder.add_func(schedule.mod["main"].without_attr("global_symbol"), "mine")
        return relax.op.exp(relax.call_tir(kernel, [x], relax.TensorType([rows], "float32")))

    return module(emit, (rows, 8))


@pytest.mark.parametrize(
    ("transform", "rows"), [(reordered, 7), (in_parallel, 7), (tiled, te.var("n", "int64"))]
)
def test_a_users_schedule_is_kept(transform, rows, tmp_path):
    x = torch.rand(7, 8)
    model = relay.build(scheduled_sum(transform, rows), dump_ir=tmp_path)
    assert_close(model(x), (x * 2).sum(1).exp())
    kernels = next(tmp_path.glob("*-kernels.txt")).read_text()
    assert "doubled" in kernels  # which our rules would have inlined
    assert ("T.parallel" in kernels) == (transform is not reordered)


@pytest.mark.parametrize(
    ("transform", "target"),
    [(in_parallel, "cuda -arch=sm_80"), (on_threads, "cuda -arch=sm_80"), (on_threads, "llvm")],
)
def test_a_schedule_that_cannot_be_kept_is_refused(transform, target):
    with pytest.raises((ValueError, relay.UnsupportedOperatorError), match="mine"):
        relay.build(scheduled_sum(transform), target)


@pytest.mark.parametrize(("declare", "name"), [(topi.cumsum, "cumsum"), (topi.sort, "sort")])
def test_cpu_code_is_refused_for_a_gpu(declare, name):
    x = te.placeholder((4, 5))
    with pytest.raises(ValueError, match=f"{name}.* for cuda"):
        schedules.build([x, declare(x, 1)], "cuda -arch=sm_80")


def test_an_output_may_overlap_an_input():
    x = te.placeholder((64, 64))
    transpose, memory = (
        schedules.build([x, topi.transpose(x)]),
        torch.arange(80 * 64.0).view(-1, 64),
    )
    want = memory[:64].T.clone()
    same = tvm.runtime.tensor(memory[:64].numpy())
    transpose(same, same)
    transpose(memory[:64], memory[16:])
    assert np.array_equal(same.numpy(), want) and torch.equal(memory[16:], want)
    both = schedules.build([x, topi.transpose(x), topi.exp(x)])
    with pytest.raises(ValueError, match="arguments 1 and 2 are outputs, but share memory"):
        both(same, memory[:64], memory[16:])
