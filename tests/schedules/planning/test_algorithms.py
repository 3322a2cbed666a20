"""An operator's implementations agree, and are on offer by whatever route it comes."""

import dataclasses

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm
from tvm import relax, te, tirx

import relay_frontend as relay
import topi_ext
from relay_frontend import autotvm
from relay_frontend.op.convolution import conv2d, convolution
from schedules.kernel.knobs import Knobs
from schedules.planning.plans import plan_tensors
from schedules.targets import parse_target
from tests.helpers import assert_close, placeholders
from topi_ext.language.implementations import choosing, noting_offers
from topi_ext.language.stage import Role, stage
from topi_ext.nn.convolution import convolution as declare_convolution
from topi_ext.nn.packing import prepare_matrix
from topi_ext.tensor.movement import permute
from topi_ext.tensor.panels import pack_panels, unpack_panels

SHAPE = (1, 32, 16, 16)


def after_convolution(name, function):
    def declare(x, weight):
        y = topi_ext.conv2d(x, weight, padding=1)
        return te.compute(y.shape, lambda *at: function(y(*at), weight))

    return relay.register_op(name, declare)


def module_of(emit):
    builder = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType(SHAPE, "float32"))
    weight = relax.Var("weight", relax.TensorType((32, 32, 3, 3), "float32"))
    with builder.function("main", [x, weight]):
        builder.emit_func_output(builder.emit(emit(x, weight)))
    return builder.get()


def zero():
    return tirx.const(0, "float32")


def pool(y):
    k = te.reduce_axis((0, 2))
    return te.compute((1, 32, 16, 8), lambda n, c, i, j: te.max(y(n, c, i, 2 * j + k), axis=k))


def with_transposed_weight(x, weight):
    return topi_ext.conv2d(x, permute(weight, (1, 0, 2, 3)), padding=1)


POOL = relay.register_op("pool", pool)
STEP = relay.register_op("is_positive", lambda y: te.compute(y.shape, lambda *at: y(*at) > 0))
ROUTES = {
    "conv2d": (lambda x, w: conv2d(x, w, padding=1), True),
    "convolution": (lambda x, w: convolution(x, w, padding=1), True),
    "a user's, with max": (after_convolution("max", lambda y, _: te.max(y, zero())), True),
    "a user's, with a choice": (
        after_convolution("choice", lambda y, _: te.if_then_else(y > 0, y, zero())),
        True,
    ),
    # Winograd would lose the exact zeros that these depend on.
    "a user's step": (after_convolution("step", lambda y, _: (y > 0).astype("float32")), False),
    "a user's root": (after_convolution("root", lambda y, _: te.sqrt(te.abs(y))), False),
    "a user's floor, later": (
        lambda x, w: relay.register_op(
            "floor", lambda y: te.compute(y.shape, lambda *at: te.floor(y(*at)))
        )(conv2d(x, w, padding=1)),
        False,
    ),
    "a step after a user's pool": (lambda x, w: STEP(POOL(conv2d(x, w, padding=1))), False),
    "a weight in another order": (relay.register_op("transposed", with_transposed_weight), False),
    "a weight read twice": (after_convolution("twice", lambda y, w: y * w(0, 0, 0, 0)), False),
}


@pytest.mark.parametrize("route", ROUTES)
def test_winograd_by_any_route_where_it_is_safe(route):
    emit, is_safe = ROUTES[route]
    params = {"weight": torch.randn(32, 32, 3, 3).numpy()}
    tasks = autotvm.task.extract_from_program(module_of(emit), params=params)
    assert any("winograd" in task.default.rules for task in tasks) == is_safe


def test_a_users_operator_around_a_convolution_is_right():
    x, weight = torch.randn(SHAPE), torch.randn(32, 32, 3, 3)
    model = relay.build(
        module_of(ROUTES["a user's, with max"][0]), params={"weight": weight.numpy()}
    )
    assert_close(model(x), F.conv2d(x, weight, padding=1).relu())


def by_way(name, arrange=lambda matrix: matrix):
    def choose(offer):
        (way,) = [way for way in offer.implementations if way.name == name]
        matrix = arrange(prepare_matrix(offer.layer.matrix, **way.preparation))
        return way.declare(dataclasses.replace(offer.layer, matrix=matrix))

    return choosing(choose)


def test_each_implementation_built_by_stock_tvm_is_the_convolution():
    x, weight = torch.randn(1, 4, 7, 5), torch.randn(6, 2, 3, 3)
    inputs = placeholders([x, weight])
    with noting_offers() as offers:
        topi_ext.conv2d(*inputs, padding=1, groups=2)
    names = [way.name for way in offers[0].implementations]
    assert names == [
        "im2col",
        "winograd2",
        "winograd4",
        "winograd6",
        "winograd2_late",
        "winograd4_late",
    ]
    want, results = F.conv2d(x, weight, padding=1, groups=2), []
    for name in names:
        with by_way(name):
            results.append(topi_ext.conv2d(*inputs, padding=1, groups=2))
    got = [tvm.runtime.tensor(np.zeros(want.shape, "float32")) for _ in names]
    kernel = tvm.compile(te.create_prim_func([*inputs, *results]), "llvm")
    kernel(*(tvm.runtime.tensor(tensor.numpy()) for tensor in (x, weight)), *got)
    assert_close([result.numpy() for result in got], [want] * len(names))


@pytest.mark.parametrize(
    ("kernel", "options"), [((2, 3, 3), dict(stride=2, padding=1)), ((1, 5, 5), dict(dilation=2))]
)
def test_a_folded_implementation_built_by_stock_tvm_is_the_convolution(kernel, options):
    x, weight = torch.randn(1, 2, 3, 11, 10), torch.randn(3, 2, *kernel)
    inputs = placeholders([x, weight])
    with by_way("winograd3" if "stride" in options else "winograd2"):
        result = declare_convolution(*inputs, **options)
    want = F.conv3d(x, weight, **options)
    got = tvm.runtime.tensor(np.zeros(want.shape, "float32"))
    built = tvm.compile(te.create_prim_func([*inputs, result]), "llvm")
    built(*(tvm.runtime.tensor(tensor.numpy()) for tensor in (x, weight)), got)
    assert_close(got.numpy(), want)


def test_the_winograd_rule_declines_what_it_does_not_know():
    x, weight = te.placeholder((1, 8, 8, 16)), te.placeholder((16, 16, 3, 3))

    def with_room_for_gains(matrix):
        longer = te.compute((6, 6, 17, 16), lambda i, j, k, o: matrix(i, j, k % 16, o))
        return unpack_panels(pack_panels(longer, 16, batch_axes=2), matrix.shape, batch_axes=2)

    def rules(result):
        return plan_tensors([x, weight, result], parse_target("llvm"), Knobs()).rules

    with by_way("winograd4", with_room_for_gains):
        real = topi_ext.conv2d(x, weight, padding=1, layout="NHWC")
    with by_way("winograd4"):
        unpacked = topi_ext.conv2d(x, weight, padding=1, layout="NHWC")
    (squares,) = real.op.input_tensors

    def transposed(n, row, column, o):
        return squares(column % 4, row % 4, n, row // 4, column // 4, o)

    impostor = stage(real.shape, transposed, "winograd", Role.WINOGRAD, window=[[3, 1, 1, 1]] * 2)
    assert ["winograd" in rules(result) for result in (real, unpacked, impostor)] == [1, 0, 0]


def tasks_of_layer(layer, x, target, **options):
    mod, params = relay.frontend.from_pytorch(layer.eval(), [("x", tuple(x.shape))])
    return autotvm.task.extract_from_program(mod, target, params, **options)


@pytest.mark.parametrize(("dilation", "is_direct"), [(2, False), (24, True)])
def test_a_layer_whose_taps_mostly_miss_the_image_stays_direct(dilation, is_direct):
    layer = torch.nn.Conv2d(256, 128, 3, padding=dilation, dilation=dilation)
    tasks = tasks_of_layer(layer, torch.randn(1, 256, 33, 33), "llvm -mcpu=haswell")
    assert any(task.default.algorithm == "im2col" for task in tasks) == is_direct


@pytest.mark.usefixtures("cheap_transforms")
@pytest.mark.parametrize(("side", "algorithm"), [(30, "winograd4"), (90, "winograd6")])
def test_the_largest_weights_are_for_large_maps(side, algorithm):
    layer = torch.nn.Conv2d(512, 512, 3, padding=1)
    tasks = tasks_of_layer(layer, torch.randn(1, 512, side, side), "llvm -mcpu=znver3")
    assert algorithm in {task.default.algorithm for task in tasks}


def test_the_tuner_may_take_vnni_in_place_of_amx():
    x = torch.randn(64, 64)
    options = dict(precision="int8", calibration=[x], max_error=float("inf"))
    tasks = tasks_of_layer(torch.nn.Linear(64, 256), x, "llvm -mcpu=graniterapids", **options)
    (task,) = (task for task in tasks if "narrow_product" in task.name)
    names = task.default.space["product.instruction"]
    assert task.default.knobs["product.instruction"] == "tdpbusd16" and "vpdpbusd16" in names
    for name in names:
        plan = task.plan({"product.instruction": name})
        assert plan.rules == ("product",)  # so it reads the panels as they were packed
        assert ("tdpbusd" in str(plan.function)) == name.startswith("tdp")


AMD, INTEL = (
    f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu} -num-cores=2"
    for cpu in ("znver4", "icelake-server")
)


@pytest.mark.parametrize(("target", "is_direct"), [(AMD, False), (INTEL, True)])
def test_a_stem_stays_direct_where_transforms_are_dear(target, is_direct):
    layer = torch.nn.Conv2d(3, 64, 7, stride=2, padding=3)
    tasks = tasks_of_layer(layer, torch.randn(1, 3, 224, 224), target)
    assert all("winograd" not in task.default.rules for task in tasks) == is_direct


@pytest.mark.parametrize(("channels", "side"), [(64, 56), (128, 28)])
def test_a_narrow_layer_stays_in_bytes_on_intels_vnni(channels, side):
    x = torch.randn(1, channels, side, side)
    options = dict(precision="int8", calibration=[x], max_error=float("inf"))
    tasks = tasks_of_layer(torch.nn.Conv2d(channels, channels, 3, padding=1), x, INTEL, **options)
    assert any("narrow_product" in task.name for task in tasks)


@pytest.mark.parametrize(
    ("target", "rows", "shares", "prefetches"),
    [(AMD, 196, 2, 0), (AMD, 20, 1, 0), (INTEL, 196, 2, 1), (INTEL, 20, 1, 1)],
)
def test_far_caches_are_avoided(target, rows, shares, prefetches):
    (task,) = tasks_of_layer(torch.nn.Linear(96, 576), torch.randn(rows, 96), target)
    knobs = task.default.knobs
    assert (knobs["product.row_shares"], knobs["product.prefetch"]) == (shares, prefetches)


@pytest.mark.parametrize(
    ("channels", "side", "cores", "loops"),
    [(128, 28, 2, 1), (256, 14, 2, 1), (512, 7, 2, 1), (256, 14, 8, 2)],
)
def test_winograds_tiles_pass_between_cores_only_for_narrow_tasks(channels, side, cores, loops):
    layer = torch.nn.Conv2d(channels, channels, 3, padding=1)
    x, target = torch.randn(1, channels, side, side), f"llvm -mcpu=znver3 -num-cores={cores}"
    plans = (task.default for task in tasks_of_layer(layer, x, target))
    (plan,) = (plan for plan in plans if "winograd" in plan.rules)
    assert str(plan.function).count("T.parallel") == loops
