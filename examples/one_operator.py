"""Use the operator library alone: declare with `te`, build, and call as TVM does."""

import numpy as np
import tvm
from tvm import te

import schedules
import topi_ext

x = te.placeholder((1, 3, 8, 8))
columns = topi_ext.im2col(x, kernel_size=3, padding=1)
kernel = schedules.build([x, columns], target="llvm")

image, out = (
    np.random.default_rng(0).random((1, 3, 8, 8), "float32"),
    tvm.runtime.empty((1, 27, 64)),
)
kernel(tvm.runtime.tensor(image), out)
np.testing.assert_array_equal(out.numpy()[0, 4], image[0, 0].flatten())  # each window's centre
print(out.shape)
