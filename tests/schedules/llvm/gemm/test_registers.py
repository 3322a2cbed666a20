"""A tile that takes every register must not lose one to its epilogue."""

import re

import pytest
from tvm import te

import schedules
import topi_ext

ZEN3 = "llvm -mtriple=x86_64-linux-gnu -mcpu=znver3 -num-cores=2"


@pytest.mark.parametrize(("depth", "columns"), [(512, 1000), (256, 255), (64, 1000)])
def test_ragged_rows_and_columns_spill_no_vector_in_the_sum(depth, columns):
    x, weight = te.placeholder((1, 13, 13, depth)), te.placeholder((columns, depth, 1, 1))
    product = topi_ext.conv2d(x, weight, layout="NHWC")
    y = te.compute(product.shape, lambda *at: te.max(product[at], 0.0))
    assembly = schedules.build([x, weight, y], ZEN3, tuning_records=()).module.inspect_source("asm")
    blocks = re.split(r"\n\.LBB|\n\tj\w+\t", assembly)
    sums = [block for block in blocks if block.count("vfmadd") >= 12]
    assert sums
    assert not any(re.search(r"%ymm\d+, -?\d*\(%rsp\)", block) for block in sums)
