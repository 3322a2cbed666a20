"""A frontend that is not PyTorch's can write a graph with the helpers."""

import numpy as np
import pytest
import tvm
from tvm import relax

import relay_frontend as relay
from relay_frontend.importing import products, reducing, reshaping, slicing, windows
from relay_frontend.importing.builder import Builder, Refused
from relay_frontend.runtime.model import runner_of
from tests.helpers import assert_close


class FloatBuilder(Builder):
    dtype = "float32"


def rows_of_any_count():
    return relax.Var("x", relax.TensorType([tvm.ir.Var("count", "int64"), 6], "float32"))


def test_a_graph_with_a_symbolic_size_matches_numpy():
    x = rows_of_any_count()
    builder = FloatBuilder([x])

    def convert():
        builder.enter("gram", layer="head")
        odd = slicing.slice_axis(builder, x, -1, 1, 2**63 - 1, 2)
        padded = builder.emit(windows.pad(builder, odd, (0, 2), (0, 1), "circular"))
        pairs = reshaping.reshape(builder, padded, (-1, 2))
        gram = products.matmul(builder, reshaping.swap_axes(builder, pairs, 0, 1), pairs)
        return [builder.emit_output(reducing.reduce(builder, gram, "sum", -1, keepdims=False))]

    model = relay.build(builder.write_main(convert))
    assert {kernel.layer for kernel in runner_of(model).artifact.kernels} == {"head"}
    for count in (1, 5):
        rows = np.random.default_rng(count).random((count, 6), np.float32)
        pairs = np.pad(rows[:, 1::2], ((0, 0), (2, 1)), "wrap").reshape(-1, 2)
        assert_close(model(rows), (pairs.T @ pairs).sum(-1))


def test_a_refusal_reaches_the_frontend():
    x = rows_of_any_count()
    builder = FloatBuilder([x])
    with pytest.raises(Refused, match="with a dynamic step"):
        builder.write_main(lambda: [slicing.slice_axis(builder, x, 1, 0, 6, x.ty.shape[0])])
