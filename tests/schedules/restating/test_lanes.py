"""A formula in PyTorch's layout runs with its channels last, in vectors, and at any precision."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from tvm import te

import relay_frontend as relay
from examples import correlation, deformable_attention, rotated_roi_align
from relay_frontend import autotvm
from schedules.planning.arguments import apply
from tests.helpers import assert_close, assert_matches_torch, kernels_of, placeholders
from tests.own import module_of
from tests.schedules.cuda.kernels import assert_on_gpu
from topi_ext.language.stage import stages_of

SIDES = [6, 8, 3, 4]
CASES = {
    "correlation": (
        lambda a, b: correlation.correlation(a, b, 2),
        tuple(torch.randn(2, 2, 24, 7, 9)),
        "along",
    ),
    "rotated": (
        lambda *args: rotated_roi_align.rotated_roi_align(*args, 3, 2),
        rotated_roi_align.example(20, 11, 13, 5),
        "across",
    ),
    "attention": (
        lambda *args: torch.ops.detr.attend(*args, SIDES),
        deformable_attention.example(SIDES, 7, heads=2, channels=12),
        "across",
    ),
}


def own_task(function, args, target="llvm"):
    mod, params = relay.frontend.from_pytorch(
        function, [(f"x{i}", x.shape) for i, x in enumerate(args)]
    )
    tasks = autotvm.task.extract_from_program(mod, target, params)
    (task,) = (task for task in tasks if "custom." in task.workload.name)
    return task, mod, params


@pytest.mark.parametrize("name", CASES)
def test_the_examples_run_in_vectors_with_no_check(name):
    function, args, rule = CASES[name]
    task, mod, params = own_task(function, args)
    assert rule in task.default.rules and not task.default.faults
    assert_close(relay.build(mod, params=params)(*args), function(*args))


@pytest.mark.parametrize("name", CASES)
def test_the_examples_on_a_gpu(name, gpu):
    function, args, _ = CASES[name]
    step = next(step for step in own_task(function, args, gpu.target)[0].workload.steps if step.own)
    _, _, orders, order, _ = step.options["#layout"]
    laid_out = [x if own is None else x.permute(own) for x, own in zip(args, orders)]
    want = function(*args)

    def declare(*inputs):
        return apply(step.compute, inputs, step.options)[0]

    assert_on_gpu(gpu, declare, lambda *_: want.permute(order) if order else want, *laid_out)


def test_sines_are_worked_out_once():
    step = next(step for step in own_task(*CASES["rotated"][:2])[0].workload.steps if step.own)
    image, boxes = CASES["rotated"][1]
    outputs = apply(step.compute, placeholders([image.permute(0, 2, 3, 1), boxes]), step.options)
    tables = [stage for stage in stages_of(outputs) if stage.op.name == "hoisted"]
    assert any(table.ndim == 1 and "sin" in str(table.op.body) for table in tables)
    assert "sin" not in str(outputs[0].op.body)


def test_channels_stay_last_through_a_network_of_any_size():
    frames = tuple(torch.randn(2, 1, 3, 24, 32))
    shapes = [dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)] * 2
    flow = correlation.Flow(16, 1).eval().requires_grad_(False)
    model = assert_matches_torch(flow, *frames, dynamic_shapes=shapes)
    others = tuple(torch.randn(2, 2, 3, 13, 9))
    assert_close(model(*others), flow(*others))
    assert not [k for k in kernels_of(model) if "permute" in k and "conv2d" not in k]


@torch.library.custom_op("lanes::shifted_convolution", mutates_args=())
def shifted_convolution(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.conv2d(x.roll(1, 3), weight, bias).relu()


def declare_shifted_convolution(x, weight, bias):
    batch, _, height, width = x.shape
    c, i, j = (te.reduce_axis((0, size)) for size in weight.shape[1:])

    def total(n, o, row, column):
        pixel = x[n, c, row + i, (column + j + width - 1) % width]
        return te.sum(pixel * weight[o, c, i, j], axis=[c, i, j])

    totals = te.compute((batch, weight.shape[0], height - 2, width - 2), total)
    return te.compute(totals.shape, lambda n, o, *at: te.max(totals(n, o, *at) + bias[o], 0.0))


relay.register_op("rolled", declare_shifted_convolution, converts="lanes::shifted_convolution")


class Shifted(nn.Conv2d):
    def forward(self, x):
        return shifted_convolution(x, self.weight, self.bias)


def test_a_weighted_sum_reaches_the_core_at_any_precision():
    module, x = Shifted(32, 48, 3).requires_grad_(False), torch.randn(1, 32, 12, 14)
    assert "product" in own_task(module, (x,))[0].default.rules
    assert_matches_torch(module, x)
    model = relay.compile(module, (x,), precision="int8", calibration=[x], max_error=math.inf)
    assert [layer.arithmetic for layer in model.precision.layers] == ["int8"]
    assert 1e-3 < (model(x) - module(x)).norm() / module(x).norm() < 0.03


def with_numbers_where_and_init(x, weight, bias):
    c, j = te.reduce_axis((0, 16)), te.reduce_axis((0, 3))

    def total(n, o, row, column):
        term = x[n, c, row, column - j] * weight[o, c, j]
        return te.sum(term, axis=[c, j], where=column >= j, init=bias[o])

    return te.compute((1, 16, 5, 6), total)


def leaky(x, weight, bias):
    return te.compute(x.shape, lambda *at: te.if_then_else(x(*at) > 0, x(*at), x(*at) * 0.1))


@pytest.mark.parametrize(
    ("compute", "rule", "reference"),
    [
        (
            with_numbers_where_and_init,
            "product",
            lambda x, w, b: F.conv2d(F.pad(x, (2, 0)), w.flip(2)[:, :, None], b),
        ),
        (leaky, "vectors", lambda x, *_: F.leaky_relu(x, 0.1)),
    ],
)
def test_other_ways_of_writing_a_formula(compute, rule, reference):
    x, weight, bias = torch.randn(1, 16, 5, 6), torch.randn(16, 16, 3), torch.randn(16)
    mod = module_of(relay.register_op("other", compute), x, weight, bias)
    params = dict(x1=weight, x2=bias)
    rules = {
        r for t in autotvm.task.extract_from_program(mod, params=params) for r in t.default.rules
    }
    assert rule in rules and "serial" not in rules
    assert_close(relay.build(mod, params=params)(x), reference(x, weight, bias))


def test_channels_in_groups():
    def involution(x, filters):
        j = te.reduce_axis((0, 3))

        def total(n, c, row, column):
            pixel = te.if_then_else(column >= j, x[n, c, row, column - j], 0.0)
            return te.sum(pixel * filters[n, c // 8 * 3 + j, row, column], axis=j)

        return te.compute(x.shape, total)

    x, filters = torch.randn(2, 16, 5, 6), torch.randn(2, 6, 5, 6)
    mod = module_of(relay.register_op("involution", involution), x, filters)
    assert all("serial" not in t.default.rules for t in autotvm.task.extract_from_program(mod))
    shares = filters.unflatten(1, (2, 3)).repeat_interleave(8, 1)
    want = sum(F.pad(x, (j, -j)) * shares[:, :, j] for j in range(3))
    assert_close(relay.build(mod)(x, filters), want)
