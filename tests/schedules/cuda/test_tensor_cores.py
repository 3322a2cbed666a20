"""Products and attention on `mma.sync`, in the emulator. Their operands are exact in each type."""

import math
import re
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tvm import te

import relay_frontend as relay
from schedules import codegen
from schedules.cuda import nvcc
from schedules.instructions import TENSOR_CORES
from schedules.kernel.knobs import Knobs
from schedules.planning.plans import plan_tensors
from schedules.targets import parse_target
from tests.helpers import assert_close, placeholders
from tests.schedules.cuda import jobs
from tests.schedules.cuda.kernels import OnGpu
from topi_ext.narrow.attention import narrow_attention
from topi_ext.narrow.products import narrow_product

each_row = pytest.mark.parametrize("row", TENSOR_CORES, ids=lambda row: row.intrinsic)
KINDS = {"tf32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


def operand(dtype, *shape):
    """All of a byte's range, or floats of few bits."""
    if "int" in dtype:
        limits = np.iinfo(dtype)
        return torch.randint(limits.min, limits.max + 1, shape).to(getattr(torch, dtype))
    return (torch.randint(-64, 64, shape) / 32).to(getattr(torch, dtype))


def convolution(row, fill=0, groups=1, **window):
    def declare(x, matrix, bias):
        totals = narrow_product(
            x, matrix, groups=groups, fill=fill, is_tf32=row.needs_tf32, **window
        )
        return te.compute(totals.shape, lambda *at: totals(*at) + bias(at[-1]))

    def reference(x, matrix, bias):
        image = F.pad(x.double().permute(0, 3, 1, 2), [window.get("padding", 0)] * 4, value=fill)
        weight = matrix.double().permute(3, 2, 0, 1)
        totals = F.conv2d(image, weight, bias.double(), window.get("stride", 1), groups=groups)
        return totals.permute(0, 2, 3, 1).to(bias.dtype)

    return declare, reference


def layer_tensors(row, batch, side, inputs, outputs, groups=1):
    left, right, total = row.types
    matrix = operand(right, 3, 3, inputs // groups, outputs)
    return (
        operand(left, batch, side, side, inputs),
        matrix,
        torch.arange(outputs).to(getattr(torch, total)),
    )


def checked(gpu, declare, reference, *tensors, **options):
    """In the emulator, it must have used tensor cores, with no conflict in shared memory."""
    kernel, want = OnGpu(gpu, declare, *tensors, **options), reference(*tensors)
    before = gpu.is_emulated and gpu.run(jobs.warp_counts)
    got = kernel(want, *tensors)
    if gpu.is_emulated:
        steps, conflicts = np.subtract(gpu.run(jobs.warp_counts), before)
        assert steps > 0 and conflicts == 0
    return got, want, kernel


@each_row
def test_a_ragged_convolution(gpu, row):
    fill = 3 * (row.types.total == "int32")
    tensors = layer_tensors(row, 2, 7, row.terms, 40)
    assert_close(*checked(gpu, *convolution(row, fill, padding=1, stride=2), *tensors)[:2])


@pytest.mark.parametrize(
    ("rows", "columns", "stages", "splits"), [(128, 128, 3, 1), (64, 64, 4, 2), (32, 32, 2, 1)]
)
def test_each_shape_of_tile(gpu, rows, columns, stages, splits):
    row = TENSOR_CORES[2]
    chosen = dict(rows=rows, columns=columns, stages=stages, splits=splits)
    knobs = {f"product.{name}": value for name, value in chosen.items()}
    tensors = layer_tensors(row, 1, 12, 32, 133)
    assert_close(*checked(gpu, *convolution(row, padding=1), *tensors, knobs=knobs)[:2])


def test_groups_and_dynamic_sizes(gpu):
    row = TENSOR_CORES[3]
    tensors = layer_tensors(row, 2, 6, 32, 48, groups=2)
    case = convolution(row, groups=2, padding=1)
    assert_close(*checked(gpu, *case, *tensors, shapes=[("n", "h", "w", 32)])[:2])


@pytest.mark.parametrize("row", [TENSOR_CORES[0], TENSOR_CORES[2]], ids=["u8", "f16"])
def test_rows_that_do_not_lie_together(gpu, row):
    def declare(x, matrix):
        return narrow_product(te.compute(x.shape[::-1], lambda i, k: x[k, i]), matrix)

    tensors = operand(row.types.left, 48, 21), operand(row.types.right, 48, 8)
    total = getattr(torch, row.types.total)
    assert_close(
        *checked(gpu, declare, lambda x, w: (x.double().T @ w.double()).to(total), *tensors)[:2]
    )


def test_an_older_gpu_gets_plain_arithmetic():
    layer, x = torch.nn.Linear(64, 64), torch.randn(32, 64)
    row = TENSOR_CORES[2]
    inputs = placeholders(layer_tensors(row, 1, 4, 8, 8))
    args = [*inputs, convolution(row)[0](*inputs)]
    assert "topi_mma" not in str(
        plan_tensors(args, parse_target("cuda -arch=sm_75"), Knobs()).function
    )
    if shutil.which("nvcc"):
        model = relay.compile(layer, (x,), "cuda -arch=sm_75", precision="float16")
        assert [each.arithmetic for each in model.precision.layers] == ["float32"]


def attention_case(kind, mask=None, **options):
    def declare(q, k, v, *masks):
        return narrow_attention(q, k, v, next(iter(masks), None), 0.125, kind=kind, **options)

    def reference(*tensors):
        q, k, v, *masks = (x if x.dtype is torch.bool else x.float() for x in tensors)
        return F.scaled_dot_product_attention(
            q, k, v, *masks, is_causal=options.get("is_causal", False), scale=0.125
        )

    return declare, reference


def heads(kind, queries, keys, depth, width):
    dtype = str(KINDS[kind]).removeprefix("torch.")
    return [operand(dtype, 2, *sides) for sides in ((queries, depth), (keys, depth), (keys, width))]


def assert_attends(gpu, kind, case, *tensors, **options):
    """Only its weights are rounded: each by half a step, of values that are at most 2."""
    got, want, kernel = checked(gpu, *case, *tensors, **options)
    assert kernel.plan.rules == ("attention",) and not kernel.scratch
    torch.testing.assert_close(
        got, want, rtol=0, atol=2**-7 if kind == "bfloat16" else 2**-10, equal_nan=True
    )


@pytest.mark.parametrize(
    ("kind", "depth", "width"), [("tf32", 24, 20), ("float16", 64, 64), ("bfloat16", 20, 10)]
)
def test_attention(gpu, kind, depth, width):
    assert_attends(
        gpu, kind, attention_case(kind, is_causal=True), *heads(kind, 70, 75, depth, width)
    )


def test_attention_with_a_mask_and_dynamic_lengths(gpu):
    mask = torch.rand(19, 150) > 0.5
    mask[3], mask[4, :140] = False, False
    tensors = [*heads("float16", 19, 150, 32, 32), mask]
    tensors[0][1, 7, 0] = math.nan
    shapes = [("n", "q", 32), ("n", "k", 32), ("n", "k", 32), ("q", "k")]
    assert_attends(gpu, "float16", attention_case("float16"), *tensors, shapes=shapes)


@pytest.mark.parametrize("call", ["topi_await", "__syncthreads"])
def test_a_missing_wait_is_caught(emulator, monkeypatch, call):
    compile_source = nvcc.fatbin
    monkeypatch.setattr(
        nvcc,
        "fatbin",
        lambda text, *rest: compile_source(re.sub(rf"{call}\(\d*\);", "", text), *rest),
    )
    row = TENSOR_CORES[2]
    knobs = {"product.rows": 64, "product.columns": 64, "product.splits": 1}
    got, want, _ = checked(
        emulator, *convolution(row), *layer_tensors(row, 1, 10, 16, 64), knobs=knobs
    )
    assert not torch.allclose(got, want)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_nvcc_builds_the_largest_tiles_with_no_spill(arch):
    target, functions = parse_target(f"cuda -arch={arch}"), {}
    largest = Knobs({"product.rows": 128, "product.columns": 128})
    for row in TENSOR_CORES:
        inputs = placeholders(layer_tensors(row, 8, 56, 64, 128))
        args = [*inputs, convolution(row, padding=1)[0](*inputs)]
        functions[row.intrinsic + "_layer"] = plan_tensors(args, target, largest).function
    for kind in KINDS:
        inputs = placeholders(heads(kind, 197, 197, 128, 128))
        args = [*inputs, attention_case(kind)[0](*inputs)]
        functions[f"{kind}_attention"] = plan_tensors(args, target, Knobs()).function
    (device,) = codegen.generate(functions, target).imports
    binary, report = nvcc.run_nvcc(str(device.inspect_source("cuda")), target)
    usage = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    assert len(usage) >= len(functions) and set(usage) == {("0", "0")}
    for name in ("cp.async.cg", "ldmatrix.sync", *(row.name for row in TENSOR_CORES)):
        assert name.encode() in binary
