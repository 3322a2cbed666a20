"""The public declarations take bfloat16 and float16."""

import numpy as np
import pytest
import tvm
from tvm import te

import schedules
import topi_ext
from tests.topi_ext.declarations import CALLS
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import shape_of

PUBLIC = {
    name: getattr(module, name)
    for module in (topi_ext, topi_ext.gradients)
    for name in module.__all__
    if name != "gradients"
}


def declared(name, convert):
    """The placeholders' arrays, the placeholders and the results of an operator's first case."""
    arrays, inputs = [], []

    def placeholder(value):
        if not isinstance(value, np.ndarray):
            return value
        arrays.append(convert(value) if value.dtype.kind == "f" else value)
        inputs.append(te.placeholder(value.shape, str(arrays[-1].dtype)))
        return inputs[-1]

    args, options = CALLS[name][0]
    args = list(map(placeholder, args))
    result = PUBLIC[name](*args, **{key: placeholder(value) for key, value in options.items()})
    return arrays, inputs, [result] if isinstance(result, te.Tensor) else list(result)


def results(name, convert):
    arrays, inputs, outputs = declared(name, convert)
    written = [tvm.runtime.empty(shape_of(output), dtype_of(output)) for output in outputs]
    schedules.build([*inputs, *outputs])(*map(tvm.runtime.tensor, arrays), *written)
    return [tensor.numpy() for tensor in written]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", PUBLIC)
def test_results_keep_the_type(name, dtype):
    *_, wide = declared(name, lambda array: array.astype("float32"))
    *_, narrow = declared(name, lambda array: array.astype(dtype))
    assert list(map(dtype_of, narrow)) == [dtype_of(t).replace("float32", dtype) for t in wide]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("conv2d", "bfloat16"), ("linear", "float16"), ("roi_align", "bfloat16"), ("nms", "float16")],
)
def test_results_are_float32s_rounded_once(name, dtype):
    wide = results(name, lambda array: array.astype(dtype).astype("float32"))
    for got, want in zip(results(name, lambda array: array.astype(dtype)), wide, strict=True):
        np.testing.assert_array_equal(got, want.astype(got.dtype))


def test_types_must_match():
    with pytest.raises(TypeError, match="input is bfloat16, weight is float32"):
        topi_ext.linear(te.placeholder((2, 3), "bfloat16"), te.placeholder((4, 3), "float32"))
