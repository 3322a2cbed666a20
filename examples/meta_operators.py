"""Convolutions written with the meta-operators. Their large tensors are never stored."""

import numpy as np
import tvm
from tvm import te, topi

import schedules
from topi_ext import broadcast, conv2d, reindex, reindex_reduce


def convolution(x: te.Tensor, w: te.Tensor, stride: int = 2, layout: str = "NCHW") -> te.Tensor:
    """3x3 with padding 1: pick each window, multiply by the weights, and sum."""
    (n, c, height, width), outputs = (int(x.shape[layout.index(a)]) for a in "NCHW"), w.shape[0]
    shape = [n, outputs, c, (height - 1) // stride + 1, (width - 1) // stride + 1, 3, 3]
    index = {"N": "i0", "C": "i2", "H": f"i3*{stride}-1+i5", "W": f"i4*{stride}-1+i6"}
    windows = reindex(x, shape, [index[axis] for axis in layout])
    return topi.sum(windows * broadcast(w, shape, [0, 3, 4]), axis=(2, 5, 6))


def grouped_convolution(x: te.Tensor, w: te.Tensor, layout: str = "NCHW") -> te.Tensor:
    """Both sides go to (batch, group, output, input, row, column, tap row, tap column)."""
    n, c, height, width = (int(x.shape[layout.index(axis)]) for axis in "NCHW")
    outputs, inputs = int(w.shape[0]), int(w.shape[1])
    each = outputs // (c // inputs)
    shape = [n, c // inputs, each, inputs, height, width, 3, 3]
    index = {"N": "i0", "C": f"i1*{inputs}+i3", "H": "i4-1+i6", "W": "i5-1+i7"}
    windows = reindex(x, shape, [index[axis] for axis in layout])
    weights = reindex(w, shape, [f"i1*{each}+i2", "i3", "i6", "i7"])
    result = [n, outputs, height, width]
    return reindex_reduce(windows * weights, "add", result, ["i0", f"i1*{each}+i2", "i4", "i5"])


def run(x: te.Tensor, w: te.Tensor, result: te.Tensor) -> np.ndarray:
    random = np.random.default_rng(0)
    shapes = [tuple(map(int, tensor.shape)) for tensor in (x, w, result)]
    arrays = [tvm.runtime.tensor(random.standard_normal(shape, np.float32)) for shape in shapes]
    schedules.build([x, w, result], target="llvm")(*arrays)
    return np.asarray(arrays[-1].numpy())


if __name__ == "__main__":
    x, w, w4 = map(te.placeholder, [(1, 16, 14, 14), (32, 16, 3, 3), (32, 4, 3, 3)])
    for weight, ours, reference in (
        (w, convolution(x, w), conv2d(x, w, stride=2, padding=1)),
        (w4, grouped_convolution(x, w4), conv2d(x, w4, padding=1, groups=4)),
    ):
        result = run(x, weight, ours)
        np.testing.assert_allclose(result, run(x, weight, reference), atol=1e-4)
        print(result.shape, "matches topi_ext.conv2d")
