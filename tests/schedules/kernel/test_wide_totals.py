"""A user's own reductions of 16-bit floats."""

import pytest
import torch
from tvm import te, tirx

import schedules
from tests.helpers import placeholders

pytestmark = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])


def test_a_product_is_summed_in_float32(dtype):
    """Whole numbers, whose sums are exact in float32, and stop growing in 16 bits."""
    torch.manual_seed(0)
    tensors = [torch.randint(0, 4, shape).to(dtype) for shape in ((5, 3000), (3000, 20))]
    a, b = placeholders(tensors)
    k = te.reduce_axis((0, 3000))
    total = te.compute((5, 20), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    negated = te.compute((5, 20), lambda i, j: -total[i, j])
    got = torch.empty(5, 20, dtype=dtype)
    schedules.build([a, b, negated])(*tensors, got)
    assert torch.equal(got, -(tensors[0].float() @ tensors[1].float()).to(dtype))


def test_a_reduction_with_several_results(dtype):
    def combine(old, new):
        is_greater = new[0] > old[0]
        return [tirx.Select(is_greater, b, a) for a, b in zip(old, new)]

    torch.manual_seed(0)
    x = torch.stack([torch.randperm(100) for _ in range(4)]).to(dtype)
    (data,) = placeholders([x])
    k = te.reduce_axis((0, 100))
    argmax = te.comm_reducer(combine, lambda a, b: (tirx.const(-1, a), tirx.const(-1, b)))
    outputs = te.compute((4,), lambda i: argmax((data[i, k], k.var), axis=k))
    got = torch.empty(4, dtype=dtype), torch.empty(4, dtype=torch.int32)
    schedules.build([data, *outputs])(x, *got)
    assert [part.tolist() for part in got] == [part.tolist() for part in x.max(1)]
