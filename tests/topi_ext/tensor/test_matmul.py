import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from tvm import te

import topi_ext
from tests.helpers import assert_close, assert_declares, declared
from topi_ext.tensor.matmul import matmul


@given(
    st.lists(st.integers(0, 14), max_size=3), st.integers(0, 70), st.integers(1, 100), st.booleans()
)
def test_linear(rows, inputs, outputs, has_bias):
    tensors = torch.randn(*rows, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    assert_declares(topi_ext.linear, F.linear, *tensors[: 2 + has_bias])


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64, torch.int32])
def test_matmul_broadcasts_in_any_dtype(dtype):
    a, b = (torch.randint(-9, 9, shape).to(dtype) for shape in [(3, 1, 7, 5), (1, 2, 5, 19)])
    assert_declares(matmul, torch.matmul, a, b)


def test_matmul_with_every_size_symbolic():
    run = declared(
        matmul, torch.empty(0), torch.empty(0), shapes=[("b", "m", "k"), ("b", "k", "n")]
    )
    for b, m, k, n in [(1, 1, 1, 1), (2, 197, 64, 197), (3, 5, 0, 4), (1, 0, 3, 3), (2, 4, 3, 0)]:
        x, y = torch.randn(b, m, k), torch.randn(b, k, n)
        assert_close(run(x @ y, x, y), x @ y)


def test_linear_refuses_a_mismatch():
    with pytest.raises(ValueError, match="the input has 5 features, but the weight takes 4"):
        topi_ext.linear(te.placeholder((2, 5)), te.placeholder((3, 4)))
    with pytest.raises(TypeError, match="input is float32, weight is float64"):
        topi_ext.linear(te.placeholder((2, 4)), te.placeholder((3, 4), "float64"))
