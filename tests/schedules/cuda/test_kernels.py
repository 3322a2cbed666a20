"""Each CUDA rule against PyTorch, at ragged sizes and on the CPU's hard cases."""

import re

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.ops import roi_align
from tvm import topi

import topi_ext
from schedules.cuda import nvcc
from tests.helpers import assert_close, nhwc
from tests.schedules.cuda.kernels import OnGpu, assert_on_gpu
from tests.schedules.cuda.machines import CrashError
from tests.topi_ext.detection.test_roi_align import GRID
from tests.topi_ext.nn.test_windows import laid_out, layouts, pairs, windows
from topi_ext import reindex
from topi_ext.nn import normalization, pooling
from topi_ext.tensor import movement, reduction
from topi_ext.tensor.elementwise import elementwise
from topi_ext.tensor.matmul import matmul

few = settings(max_examples=6)


@few
@given(windows(), st.integers(1, 3), pairs(1, 40), layouts)
def test_conv2d(gpu, window, groups, channels, layout):
    (size, kernel, options), (inputs, outputs) = window, channels
    x, weight = (
        torch.randn(2, groups * inputs, *size),
        torch.randn(groups * outputs, inputs, *kernel),
    )
    bias = torch.randn(len(weight))
    assert_on_gpu(
        gpu,
        lambda *tensors: topi_ext.conv2d(*tensors, **options, groups=groups, layout=layout),
        lambda *_: laid_out(layout)(F.conv2d(x, weight, bias, **options, groups=groups)),
        *(laid_out(layout)(x), weight, bias),
    )


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_taps_that_lie_far_in_the_padding(gpu, layout):
    x, weight = torch.randn(2, 8, 15, 9), torch.randn(20, 8, 3, 3)
    options = dict(padding=12, dilation=12)
    assert_on_gpu(
        gpu,
        lambda *tensors: topi_ext.conv2d(*tensors, **options, layout=layout),
        lambda *_: laid_out(layout)(F.conv2d(x, weight, **options)),
        *(laid_out(layout)(x), weight),
    )


TILES = [
    (128, 128, 8, 1),
    (128, 64, 16, 2),
    (32, 128, 8, 1),
    (64, 64, 32, 1),
    (16, 32, 8, 2),
    (64, 8, 8, 1),
]


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_every_shape_of_tile_with_vector_loads(gpu, tile):
    x, weight = torch.randn(1, 36, 13, 11), torch.randn(132, 36, 3, 3)
    assert_on_gpu(
        gpu,
        lambda x, w: topi_ext.conv2d(x, w, padding=1, layout="NHWC"),
        lambda *_: nhwc(F.conv2d(x, weight, padding=1)),
        *(nhwc(x), weight),
        rule="product",
        knobs={
            f"product.{name}": n for name, n in zip(("rows", "columns", "depth", "splits"), tile)
        },
    )


def test_a_small_gpus_limits_are_kept(gpu):
    flags = "-max_num_threads=64 -max_shared_memory_per_block=6000"
    x, weight = torch.randn(197, 70), torch.randn(91, 70)
    assert_on_gpu(gpu, topi_ext.linear, F.linear, x, weight, flags=flags)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_matmul_in_other_dtypes(gpu, dtype):
    a, b = (torch.randint(-9, 9, shape).to(dtype) for shape in [(3, 1, 7, 5), (1, 2, 5, 19)])
    assert_on_gpu(gpu, matmul, torch.matmul, a, b, rule="product")


def test_symbolic_and_empty_products(gpu):
    x, weight = torch.empty(0), torch.randn(19, 4, 3, 3)
    conv = OnGpu(
        gpu, lambda x, w: topi_ext.conv2d(x, w, stride=2), x, weight, shapes=[("n", 4, "h", "w")]
    )
    for shape in [(1, 4, 3, 3), (0, 4, 5, 4), (3, 4, 18, 13)]:
        want = F.conv2d(x := torch.randn(shape), weight, stride=2)
        assert_close(conv(want, x, weight), want)
    kernel = OnGpu(gpu, matmul, x, x, shapes=[("b", "m", "k"), ("b", "k", "n")])
    for b, m, k, n in [(2, 37, 21, 67), (3, 5, 0, 4), (1, 0, 3, 3), (2, 4, 3, 0)]:
        left, right = torch.randn(b, m, k), torch.randn(b, k, n)
        assert_close(kernel(left @ right, left, right), left @ right)


@few
@given(windows(), st.integers(0, 2), st.integers(1, 9), layouts)
def test_im2col(gpu, window, batch, channels, layout):
    (size, kernel, options), lay = window, laid_out(layout)
    x = torch.randn(batch, channels, *size)
    assert_on_gpu(
        gpu,
        lambda x: topi_ext.im2col(x, kernel, **options, layout=layout),
        lambda _: F.unfold(x, kernel, **options),
        lay(x),
    )


def test_im2col_of_large_planes(gpu):
    declare, x = lambda x: topi_ext.im2col(x, (2, 3), padding=1), torch.randn(1, 2, 47, 51)
    assert_on_gpu(gpu, declare, lambda x: F.unfold(x, (2, 3), padding=1), x, rule="planes")


@pytest.mark.parametrize(
    ("channels", "layout", "items"), [(70, "NHWC", 1), (128, "NHWC", 4), (5, "NCHW", None)]
)
def test_depthwise_conv2d(gpu, channels, layout, items):
    x, weight, lay = (
        torch.randn(2, channels, 9, 7),
        torch.randn(channels, 1, 3, 3),
        laid_out(layout),
    )
    assert_on_gpu(
        gpu,
        lambda x, w: topi_ext.conv2d(x, w, stride=2, padding=1, groups=channels, layout=layout),
        lambda *_: lay(F.conv2d(x, weight, stride=2, padding=1, groups=channels)),
        *(lay(x), weight),
        knobs=items and {"warps.items": items},
    )


POOLS = {
    "max": (
        lambda *args, **kwargs: pooling.max_pool(*args, **kwargs)[0],
        F.max_pool2d,
        (3, 2, 1, 1, True),
    ),
    "average": (pooling.avg_pool, F.avg_pool2d, (3, 2, 1, True, False)),
    "adaptive": (pooling.adaptive_avg_pool, F.adaptive_avg_pool2d, ((5, 3),)),
    "global": (pooling.adaptive_avg_pool, F.adaptive_avg_pool2d, ((1, 1),)),
}


@pytest.mark.parametrize("name", POOLS)
def test_pooling(gpu, name):
    (declare, reference, options), x = POOLS[name], torch.randn(2, 37, 14, 11)
    x[0, 0, 0, 0] = torch.nan
    assert_on_gpu(
        gpu,
        lambda x: declare(x, *options, layout="NHWC"),
        lambda _: nhwc(reference(x, *options)),
        nhwc(x),
    )


OTHERS = {
    "softmax of rows": (lambda x: normalization.softmax(x, 2), lambda x: x.softmax(2), None),
    "softmax of columns": (
        lambda x: normalization.softmax(x, 1, True),
        lambda x: x.log_softmax(1),
        None,
    ),
    "layer norm": (
        lambda x: normalization.layer_norm(x, None, None, 1, 1e-5),
        lambda x: F.layer_norm(x, x.shape[-1:]),
        None,
    ),
    "backwards": (
        lambda x: reindex(x, [2, 2, 5], ["i0", "i1", "(4 - i2) // 3"]),
        lambda x: x[:2, :2, [1, 1, 0, 0, 0]],
        None,
    ),
    "total": (lambda x: reduction.reduce(x, "sum", [0, 1, 2], False), torch.sum, "teams"),
    "largest": (
        lambda x: reduction.reduce(x, "max", [1], True),
        lambda x: x.amax(1, True),
        "teams",
    ),
    "transpose": (
        lambda x: movement.permute(x, (0, 2, 1)),
        lambda x: x.permute(0, 2, 1),
        "transpose",
    ),
    "join": (lambda x: movement.concat(x, x, axis=2), lambda x: torch.cat([x, x], 2), None),
    "gelu": (lambda x: elementwise(x, function="gelu", dtype="float32"), F.gelu, None),
    "tanh": (lambda x: elementwise(x, function="tanh", dtype="float32"), torch.tanh, None),
    "mask": (
        lambda x: elementwise(x, function="gt", dtype="float32", operands=(None, 0.5)),
        lambda x: x > 0.5,
        None,
    ),
    "topi's argmax": (
        lambda x: topi.argmax(x, 1).astype("int64"),
        lambda x: x.argmax(1),
        "elements",
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_reductions_and_the_rest(gpu, name):
    declare, reference, rule = OTHERS[name]
    assert_on_gpu(gpu, declare, reference, torch.rand(3, 70, 45), rule=rule)


@pytest.mark.parametrize(
    ("channels", "bins", "ratio", "aligned", "layout"),
    [
        (70, (7, 7), 2, True, "NCHW"),
        (64, (3, 5), -1, False, "NCHW"),
        (40, (2, 2), 1, False, "NHWC"),
    ],
)
def test_roi_align(gpu, channels, bins, ratio, aligned, layout):
    image, corners, lay = (
        torch.randn(2, channels, 17, 19),
        torch.rand(20, 4) * 100 - 20,
        laid_out(layout),
    )
    boxes = torch.cat([torch.randint(2, (20, 1)), corners.round()], 1)
    assert_on_gpu(
        gpu,
        lambda x, boxes: topi_ext.roi_align(x, boxes, bins, 0.3, ratio, aligned, layout),
        lambda *_: lay(roi_align(image, boxes, bins, 0.3, ratio, aligned)),
        *(lay(image), boxes),
        rule="warps",
    )


@pytest.mark.parametrize(("aligned", "ratio"), [(True, -1), (True, 2), (False, -1)])
def test_roi_aligns_hard_cases(gpu, aligned, ratio):
    def declare(x, boxes):
        return topi_ext.roi_align(x, boxes, 4, 0.5, ratio, aligned)

    kernel = OnGpu(gpu, declare, GRID, torch.empty(0), shapes=[("n", 1, "h", "w"), ("k", 5)])
    good = torch.tensor(
        [[0, 2, 2, 6, 6], [0, 4, 4, 4, 4], [0, 9, 9, 1, 1], [0, -700, -90, 80, 600.0]]
    )
    for boxes in (good, good[:0]):
        want = roi_align(GRID, boxes, 4, 0.5, ratio, aligned)
        assert_close(kernel(want, GRID, boxes), want)
    for column, value, message in [
        (0, 1, "box 2 has batch index 1,"),
        (0, -1e6, "box 2 has batch index -1000000,"),
        *((3, wild, "box 2 holds a NaN") for wild in (torch.nan, torch.inf, -1e30)),
    ]:
        boxes = good.clone()
        boxes[2, column] = value
        with pytest.raises(ValueError, match=message):
            kernel(torch.empty(4, 1, 4, 4), GRID, boxes)


def sabotaged(monkeypatch, pattern, replacement):
    fatbin = nvcc.fatbin

    def of_changed_source(source, target):
        changed, count = re.subn(pattern, replacement, source)
        assert count
        return fatbin(changed, target)

    monkeypatch.setattr(nvcc, "fatbin", of_changed_source)


def test_the_emulator_catches_a_missing_barrier(emulator, monkeypatch):
    sabotaged(monkeypatch, r"__syncthreads\(\);", "")
    with pytest.raises(AssertionError, match="values are wrong"):
        assert_on_gpu(emulator, topi_ext.linear, F.linear, torch.randn(40, 50), torch.randn(30, 50))


def test_the_emulator_catches_a_missing_guard(emulator, monkeypatch):
    sabotaged(monkeypatch, r"if \(.* < .*\) \{", "{")
    with pytest.raises(CrashError, match="AddressSanitizer: heap-buffer-overflow"):
        assert_on_gpu(emulator, lambda x: topi.nn.relu(x), torch.relu, torch.randn(300))
