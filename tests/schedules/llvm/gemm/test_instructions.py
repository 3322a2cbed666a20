"""Every row of the table: its values through its stand-in, and its assembly for a CPU with it."""

import platform
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm
from tvm import te

import schedules
from schedules import instructions
from schedules.host import cpu_features
from schedules.instructions import CPU_ROWS
from schedules.llvm.cpu import Cpu
from schedules.llvm.gemm import amx
from schedules.targets import parse_target
from topi_ext.narrow.products import narrow_product

ARM = "-mtriple=aarch64-linux-gnu"
X86 = "-mtriple=x86_64-linux-gnu"
# For each feature, a CPU on which it gives the best row.
CPUS = {
    "amx-int8": f"{X86} -mcpu=sapphirerapids",
    "amx-bf16": f"{X86} -mcpu=sapphirerapids",
    "avx512vnni": f"{X86} -mcpu=icelake-server",
    "avxvnni": f"{X86} -mcpu=alderlake",
    "avx512bw": f"{X86} -mcpu=skylake-avx512",
    "avx2": f"{X86} -mcpu=haswell",
    "avx512bf16": f"{X86} -mcpu=znver4",
    "i8mm": f"{ARM} -mcpu=neoverse-v1",
    "bf16": f"{ARM} -mcpu=neoverse-v1",
    "dotprod": f"{ARM} -mcpu=neoverse-n1",
}
each_row = pytest.mark.parametrize("row", CPU_ROWS, ids=lambda r: f"{r.name}-{r.feature}")
# The data's shape, the matrix's, and the options: ragged and padded, in groups, and in chunks.
LAYERS = [
    ((2, 7, 5, 24), (3, 3, 24, 43), dict(stride=1, padding=1)),
    ((1, 9, 9, 64), (1, 1, 32, 96), dict(stride=2, padding=0, groups=2)),
    ((35, 32_768), (32_768, 17), {}),
]


def operands(row, data_shape, matrix_shape):
    """Whole numbers, so that every order of a sum is exact. Integers reach their limits."""
    random = np.random.default_rng(0)
    left, right, _ = row.types
    if left == "bfloat16":
        limits = (-9, 9), (-9, 9)
    elif left == "int16":
        limits = (-32_767, 32_767), (-1, 1)
    else:
        limits = (
            (np.iinfo(left).min, np.iinfo(left).max),
            (-64, 64) if row.needs_small_pairs else (-127, 127),
        )
    arrays = []
    for shape, (low, high), dtype in zip((data_shape, matrix_shape), limits, (left, right)):
        array = random.integers(2 * low, 2 * high + 1, shape).clip(low, high)
        arrays.append(array.astype(dtype))
    arrays[0][0], arrays[1][..., 0], arrays[1][..., 1] = limits[0][1], *limits[1]
    return arrays


def built(row, arrays, target, **options):
    inputs = [te.placeholder(array.shape, array.dtype.name) for array in arrays]
    totals = narrow_product(*inputs, **options, has_small_pairs=row.needs_small_pairs)
    return schedules.build([*inputs, totals], target, tuning_records=())


def assert_exact(row, data_shape, matrix_shape, options):
    arrays = operands(row, data_shape, matrix_shape)
    data, matrix = (torch.from_numpy(array.astype("float64")) for array in arrays)
    if options:
        want = F.conv2d(data.permute(0, 3, 1, 2), matrix.permute(3, 2, 0, 1), **options)
        want = want.permute(0, 2, 3, 1)
    else:
        want = data @ matrix
    got = tvm.runtime.tensor(np.full(want.shape, 99, row.types.total))
    built(row, arrays, "llvm", **options)(*map(tvm.runtime.tensor, arrays), got)
    np.testing.assert_array_equal(got.numpy(), want.numpy())


@each_row
def test_its_totals_are_exact(row, monkeypatch):
    """On the instruction itself if this CPU has it, and on its stand-in in any case."""
    is_here = row.runs_on(Cpu.of(parse_target("llvm")))
    for own in [row.stood_in(), *[row] * is_here]:
        monkeypatch.setattr(instructions, "CPU_ROWS", (own,))
        monkeypatch.setattr(instructions, "FMA", None)  # so that nothing else can serve
        for layer in LAYERS:
            assert_exact(row, *layer)


def innermost_loops(assembly):
    """The text from a label to a jump back to it, with no label between."""
    blocks = re.split(r"^(\.LBB\w+):", assembly, flags=re.M)
    loops = (
        re.match(rf"(.*){label}\b", text, re.S) for label, text in zip(blocks[1::2], blocks[2::2])
    )
    return [loop[1] for loop in loops if loop]


@each_row
def test_its_loop_has_the_instruction_and_no_spill(row, monkeypatch):
    monkeypatch.setattr(cpu_features, "offers_amx", lambda: True)
    arrays = operands(row, (1, 14, 14, 256), (3, 3, 256, 192))
    kernel = built(row, arrays, f"llvm {CPUS[row.feature]} -num-cores=7", padding=1)
    loops = [x for x in innermost_loops(kernel.module.inspect_source("asm")) if row.name in x]
    assert loops
    for loop in loops:
        # A register that the loop advances points to no frame, whatever its name.
        frame = r"\(%rsp\)" if re.search(r"addq\s+\$\d+, %rbp", loop) else r"\(%r[sb]p\)"
        assert not re.findall(rf".*(?:[xyz]mm.*{frame}|{frame}.*[xyz]mm|\bq\d.*\[sp).*", loop)


def test_amx_is_configured_as_its_manual_lays_out():
    want = bytearray(64)
    want[0] = 1
    for register, (rows, size) in enumerate([(16, 64)] * 4 + [(16, 28)] * 2 + [(7, 64)] * 2):
        want[16 + 2 * register] = size
        want[48 + register] = rows
    assert amx.configuration(7) == want


@pytest.mark.skipif(
    platform.machine() != "x86_64" or cpu_features.offers_amx(), reason="needs no AMX"
)
def test_an_amx_kernel_raises_where_linux_offers_none(monkeypatch):
    row = CPU_ROWS[0]
    arrays = operands(row, (32, 64), (64, 32))
    monkeypatch.setattr(cpu_features, "offers_amx", lambda: True)
    kernel = built(row, arrays, "llvm -mcpu=x86-64-v2 -mattr=+amx-int8")
    with pytest.raises(ValueError, match="needs AMX"):
        kernel(*map(tvm.runtime.tensor, arrays), tvm.runtime.empty((32, 32), "int32"))
