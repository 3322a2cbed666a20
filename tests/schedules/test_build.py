"""`schedules.build` on declarations that are not ours, and on every kind of CPU."""

import platform

import pytest
import torch
import torch.nn.functional as F
import tvm
from hypothesis import given
from hypothesis import strategies as st
from tvm import te, topi

import schedules
import topi_ext
from tests.helpers import assert_declares, placeholders
from topi_ext.tensor import movement, reduction

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")


def user_matmul(a, b):
    k = te.reduce_axis((1, a.shape[1]))
    return te.compute(
        (a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k, where=k != 3)
    )


def diamonds(x):
    for _ in range(40):  # inlined naively, this would be 2^40 reads
        x = topi.multiply(topi.add(x, x), 0.5)
    return x


KEPT = [1, 2, *range(4, 37)]
CASES = {
    "softmax": (lambda a, _: topi.nn.softmax(a), lambda a, _: a.softmax(1)),
    "argmax": (lambda a, _: topi.argmax(a, 1).astype("int64"), lambda a, _: a.argmax(1)),
    "cumsum": (lambda a, _: topi.cumsum(a, 1), lambda a, _: a.cumsum(1)),
    "flip": (lambda a, _: topi.flip(a, 1), lambda a, _: a.flip(1)),
    "total": (lambda a, _: topi.sum(a), lambda a, _: a.sum()),
    "diamonds": (lambda a, _: diamonds(a), lambda a, _: a),
    "conditional sum": (user_matmul, lambda a, b: a[:, KEPT] @ b[KEPT]),
    "two products": (
        lambda a, b: topi_ext.linear(topi.nn.relu(topi_ext.linear(a, topi.transpose(b))), b),
        lambda a, b: (a @ b).relu() @ b.T,
    ),
    "product read twice": (
        lambda a, _: (lambda y: topi.subtract(y, topi.transpose(y) * 2.0))(topi_ext.linear(a, a)),
        lambda a, _: -a @ a.T,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_any_te_declaration(case):
    assert_declares(*CASES[case], torch.randn(21, 37), torch.randn(37, 19))


shapes = st.lists(st.sampled_from([1, 2, 3, 8, 13, 40]), min_size=1, max_size=4)


@given(shapes.flatmap(lambda s: st.tuples(st.just(s), st.permutations(range(len(s))))))
def test_permutations(case):
    shape, axes = case
    assert_declares(
        lambda x: movement.permute(x, axes), lambda x: x.permute(axes), torch.randn(shape)
    )


@given(shapes, st.data(), st.sampled_from(["sum", "mean", "max"]), st.booleans())
def test_reductions(shape, data, function, keepdims):
    axes = sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    reference = getattr(torch, function.replace("max", "amax"))
    assert_declares(
        lambda x: reduction.reduce(x, function, axes, keepdims),
        lambda x: reference(x, axes, keepdims),
        torch.rand(shape),
    )


@given(st.lists(st.integers(0, 40), min_size=1, max_size=5), st.integers(0, 1))
def test_joins(lengths, axis):
    parts = [torch.randn((n, 3) if axis == 0 else (3, n)) for n in lengths]
    assert_declares(
        lambda *xs: movement.concat(*xs, axis=axis), lambda *xs: torch.cat(xs, axis), *parts
    )


@on_x86
@pytest.mark.parametrize("cpu", ["x86-64", "core-avx2"])
def test_narrower_cpus_give_the_same_values(cpu):
    assert_declares(
        lambda x, w: topi_ext.conv2d(x, w, padding=1),
        lambda x, w: F.conv2d(x, w, padding=1),
        *(torch.randn(2, 9, 7, 7), torch.randn(91, 9, 3, 3)),
        target=f"llvm -mcpu={cpu}",
    )


@pytest.mark.parametrize(
    ("target", "instruction", "register"),
    [
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=core-avx2", "vfmadd", "%ymm"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", "vfmadd", "%zmm"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1", "fmla", ".4s"),
    ],
)
def test_the_gemm_core_uses_the_widest_vectors(target, instruction, register):
    inputs = placeholders([torch.empty(1, 64, 14, 14), torch.empty(64, 64, 3, 3)])
    assembly = schedules.build([*inputs, topi_ext.conv2d(*inputs)], target).module.inspect_source(
        "asm"
    )
    assert sum(instruction in line and register in line for line in assembly.splitlines()) >= 12


def test_bad_arguments():
    x = te.placeholder((1, 3, 8, 8), name="x")
    columns = topi_ext.im2col(x, 3)
    with pytest.raises(ValueError, match="'x' is not among the arguments"):
        schedules.build([columns])
    kernel = schedules.build([x, columns])
    with pytest.raises(TypeError, match="takes 2 arguments, but got 1"):
        kernel(tvm.runtime.empty((1, 3, 8, 8)))
    with pytest.raises(ValueError, match="shape"):
        kernel(tvm.runtime.empty((1, 3, 8, 9)), tvm.runtime.empty((1, 27, 36)))
