"""`relay.nn`, against PyTorch and TVM's reference code."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import tvm.topi.testing as reference

import relay_frontend as relay
from relay_frontend import nn
from tests.relay_frontend.by_hand import Cases

NHWC = (0, 2, 3, 1)


def test_convolutions():
    cases = Cases()
    x, a = cases.input(2, 4, 7, 6)
    w, b = cases.weight(6, 2, 3, 2)
    uneven = nn.conv2d(x, w, (2, 1), (1, 0, 2, 3), groups=2, channels=6, kernel_size=(3, 2))
    cases.add(uneven, F.conv2d(F.pad(a, (0, 3, 1, 2)), b, None, (2, 1), groups=2))
    w, b = cases.weight(3, 3, 4, 2)
    layouts = dict(data_layout="NHWC", kernel_layout="HWOI", out_layout="NCHW")
    depthwise = nn.conv2d(relay.transpose(x, NHWC), w, padding=1, groups=4, channels=8, **layouts)
    cases.add(depthwise, F.conv2d(a, b.permute(2, 3, 0, 1).reshape(8, 1, 3, 3), None, 1, 1, 1, 4))
    w, b = cases.weight(4, 3, 3, 3)
    spread = nn.conv2d_transpose(x, w, 2, (1, 0, 0, 2), output_padding=(1, 0), channels=3)
    cases.add(spread, F.conv_transpose2d(a, b, None, 2, 0, (1, 0))[:, :, 1:, :-2])
    (v, c), (w, b) = cases.input(1, 2, 9), cases.weight(3, 2, 2)
    cases.add(
        nn.conv1d(v, w, padding=(0, 1), dilation=2), F.conv1d(F.pad(c, (0, 1)), b, dilation=2)
    )
    cases.add(nn.im2col(x, (2, 3), padding=1, strides=2), F.unfold(a, (2, 3), padding=1, stride=2))
    (offset, d), (w, b) = cases.input(2, 16, 8, 7), cases.weight(3, 4, 2, 2)
    want = reference.deformable_conv2d_nchw_python(a.numpy(), d.numpy(), b.numpy(), 1, 1, 1, 2, 1)
    cases.add(nn.deformable_conv2d(x, offset, w, padding=1, deformable_groups=2), want)
    q, m = cases.input(values=torch.randint(0, 256, (1, 3, 4, 4), dtype=torch.uint8))
    n = torch.randint(-128, 128, (2, 3, 3, 3), dtype=torch.int8)
    cases.add(nn.conv2d(q, relay.const(n), out_dtype="int32"), F.conv2d(m.int(), n.int()))
    cases.check()


def test_products_and_norms():
    cases = Cases()
    (x, a), (y, b) = cases.input(2, 4, 6), cases.input(2, 5, 6)
    (w, c), (gamma, g), (beta, h) = cases.weight(3, 6), cases.weight(4), cases.weight(4)
    cases.add(nn.bias_add(nn.dense(x, w, units=3), beta), F.linear(a, c) + h[:, None])
    half = nn.dense(relay.cast(x, "float16"), relay.const(torch.ones(1, 6).half()))
    cases.add(relay.cast(half, "float32"), a.half().double().sum(2, True).half().float())
    cases.add(nn.batch_matmul(x, y), a @ b.mT)
    cases.add(nn.matmul(w, w, transpose_a=True), c.T @ c)
    normalized = nn.batch_norm(x, gamma, beta, beta, relay.abs(gamma), scale=False)[0]
    cases.add(normalized, F.batch_norm(a, h, g.abs(), None, h))
    cases.add(nn.layer_norm(x, gamma, beta, axis=1), F.layer_norm(a.mT, [4], g, h).mT)
    cases.add(nn.group_norm(x, gamma, beta, 2, center=False), F.group_norm(a, 2, g))
    cases.add(nn.instance_norm(x, gamma, beta), F.instance_norm(a, weight=g, bias=h))
    cases.add(nn.lrn(x, 3, alpha=0.5), F.local_response_norm(a, 3, 0.5, 0.75, 2))
    cases.add(nn.l2_normalize(x, 1e-9, [1]), F.normalize(a))
    cases.add(nn.log_softmax(nn.prelu(nn.dropout(x), gamma), 1), F.prelu(a, g).log_softmax(1))
    cases.check()


def test_pools_and_movement():
    cases = Cases()
    x, a = cases.input(1, 8, 5, 6)
    cases.add(nn.max_pool2d(x, 3, 2, padding=1, ceil_mode=True), F.max_pool2d(a, 3, 2, 1, 1, True))
    cases.add(nn.avg_pool2d(x, 3, padding=1), F.avg_pool2d(a, 3, 1, 1, count_include_pad=False))
    for pool, kind, options in [
        (nn.max_pool2d, "max", {}),
        (nn.avg_pool2d, "avg", dict(count_include_pad=False)),
        (nn.avg_pool2d, "avg", dict(count_include_pad=True)),
    ]:
        window = (3, 3), (2, 2), (1, 1)
        want = reference.poolnd_python(
            a.numpy(), *window, (0, 1), (1, 0), kind, dtype="float32", **options
        )
        cases.add(pool(x, *window, (0, 1, 1, 0), **options), want)
    beyond = nn.avg_pool2d(x, 2, 2, padding=(1, 0), ceil_mode=True)  # a last row of only padding
    cases.add(beyond, F.pad(F.avg_pool2d(a, 2, 2, (1, 0), True, False), (0, 0, 0, 1)))
    channels_last = relay.transpose(x, NHWC)
    cases.add(nn.global_avg_pool2d(channels_last, "NHWC"), a.mean((2, 3)).view(1, 1, 1, 8))
    cases.add(nn.adaptive_max_pool2d(x, (2, 4)), F.adaptive_max_pool2d(a, (2, 4)))
    widths = ((0, 0), (0, 0), (1, 2), (3, 0))
    cases.add(nn.pad(x, widths, relay.const(2.0)), np.pad(a.numpy(), widths, constant_values=2))
    cases.add(nn.pad(x, widths, pad_mode="edge"), np.pad(a.numpy(), widths, "edge"))
    cases.add(nn.depth_to_space(x, 2, mode="CRD"), F.pixel_shuffle(a, 2))
    cases.add(nn.depth_to_space(x, 2), F.pixel_shuffle(F.channel_shuffle(a, 4), 2))
    cases.add(nn.space_to_depth(nn.depth_to_space(x, 2), 2), a)
    cases.check()


def test_images():
    cases = Cases()
    x, a = cases.input(1, 2, 4, 6)
    for method, mode, size in [
        ("linear", "half_pixel", (6, 3)),
        ("linear", "asymmetric", (6, 9)),
        ("cubic", "align_corners", (7, 4)),
        ("nearest_neighbor", "asymmetric", (8, 18)),
        ("nearest_neighbor", "half_pixel", (8, 9)),
    ]:
        scale = size[0] / 4, size[1] / 6
        want = reference.resize2d_python(a.numpy(), scale, "NCHW", method, mode).astype("float32")
        cases.add(relay.image.resize2d(x, size, None, "NCHW", method, mode), want)
    cubic = relay.image.resize2d(x, (5, 9), method="cubic", cubic_alpha=-0.75)
    cases.add(cubic, F.interpolate(a, (5, 9), mode="bicubic"))
    larger = nn.upsampling(x, 2, 2, method="bilinear", align_corners=True)
    cases.add(larger, F.interpolate(a, (8, 12), mode="bilinear", align_corners=True))
    theta, t = cases.input(1, 2, 3)
    want = F.grid_sample(a, F.affine_grid(t, (1, 2, 3, 5), True), align_corners=True)
    cases.add(relay.image.grid_sample(x, relay.image.affine_grid(theta, (3, 5))), want)
    cases.check()


X = relay.var("x", shape=(1, 4, 6, 6))
W = relay.var("w", shape=(8, 4, 3, 3))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.conv2d(X, W, channels=4), ValueError, "channels=4"),
        (lambda: nn.conv2d(X, W, kernel_layout="HWIO"), ValueError, "kernel_layout='HWIO'"),
        (lambda: nn.conv2d(X, W, data_layout="NCHW4c"), ValueError, "NCHW4c"),
        (lambda: nn.conv2d(X, W, padding=(1, 1, 1)), ValueError, "padding"),
        (lambda: nn.conv2d(X, relay.var("w"), channels=4), ValueError, "shape of 'w'"),
        (lambda: nn.conv2d(X, relay.cast(W, "int8")), TypeError, "dtypes"),
        (lambda: nn.bias_add(X, W), ValueError, r"bias must have the shape \(4,\)"),
        (lambda: nn.avg_pool2d(X, 2, dilation=2), NotImplementedError, "dilation"),
        (lambda: nn.max_pool2d(X, 2, 0), ValueError, "from 1 up"),
        (lambda: relay.image.resize2d(X, 3, method="area"), ValueError, "not 'area'"),
    ],
)
def test_misuse(make, error, message):
    with pytest.raises(error, match=message):
        make()
