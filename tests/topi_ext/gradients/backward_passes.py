"""Backward passes as plain functions of tensors, for the CPU's tests and the GPU's."""

import torch
import torch.nn.functional as F
import torchvision

aten, vision = torch.ops.aten, torch.ops.torchvision
assert torchvision.ops  # importing it registers those


def with_gradients(function, *args, seed=0):
    """The result, and each float argument's gradient for a seeded gradient of that result."""
    args = [x.detach().requires_grad_(x.is_floating_point()) for x in args]
    result = function(*args)
    result.backward(
        torch.randn(result.shape, generator=torch.Generator().manual_seed(seed)).to(result)
    )
    return [result.detach(), *(x.grad for x in args if x.grad is not None)]


def rois(count, images=2, side=12):
    """Some reach outside the map, and some are inverted or empty."""
    corners = torch.rand(count, 4) * (side + 8) - 4
    corners[::5, 2:] = corners[::5, :2]
    return torch.cat([torch.randint(images, (count, 1)), corners], 1)


def _slopes(y):
    return (y * 3).sin()


def _convolution(
    weight_shape, stride=1, padding=0, dilation=1, groups=1, transposed=False, extra=0
):
    axes = len(weight_shape) - 2
    weight = torch.randn(weight_shape, generator=torch.Generator().manual_seed(0))
    options = *([n] * axes for n in (stride, padding, dilation)), transposed, [extra] * axes, groups

    def backward(x, _):
        x = {1: x.flatten(2), 2: x, 3: x.unflatten(3, (2, 5))}[axes]
        grad = _slopes(aten.convolution(x, weight, None, *options))
        return aten.convolution_backward(grad, x, weight, [grad.shape[1]], *options, [True] * 3)

    return backward


def _deformable(groups, sets, masked):
    def backward(x, _):
        weight, bias = (
            x[0, :6, :3, :3][:, None].expand(6, 8 // groups, 3, 3).cumsum(1),
            x[0, :6, 0, 0],
        )
        noise = _slopes(x.repeat(1, 5, 1, 1).cumsum(1))[:, :, ::2].contiguous()
        offset, mask = noise[:, : 18 * sets] * 3, noise[:, 1 : 1 + 9 * sets]
        options = 2, 1, 1, 1, 1, 1, groups, sets, masked
        results = vision._deform_conv2d_backward(
            noise[:, 3:9], x, weight, offset, mask, bias, *options
        )
        return results if masked else results[:3]

    return backward


def _roi_align(ratio, aligned):
    def backward(x, boxes):
        grad = _slopes(vision.roi_align(x, boxes, 0.8, 3, 2, ratio, aligned))
        return vision._roi_align_backward(grad, boxes, 0.8, 3, 2, *x.shape, ratio, aligned)

    return backward


def _roi_pool(x, boxes):
    peaks, places = vision.roi_pool(x.round(), boxes, 0.8, 3, 2)
    return vision._roi_pool_backward(peaks + 0.5, boxes, places, 0.8, 3, 2, *x.shape)


def _max_pool(*window):
    def backward(x, _):
        peaks, places = aten.max_pool2d_with_indices(x.round(), *window)
        return aten.max_pool2d_with_indices_backward(peaks + 0.5, x, *window, places)

    return backward


def _adaptive_max_pool(x, _):
    peaks, places = aten.adaptive_max_pool2d(x, [4, 3])
    return aten.adaptive_max_pool2d_backward(peaks, x, places)


def _avg_pool(*window):
    return lambda x, _: aten.avg_pool2d_backward(aten.avg_pool2d(x, *window), x, *window)


def _adaptive_avg_pool(size):
    return lambda x, _: aten._adaptive_avg_pool2d_backward(F.adaptive_avg_pool2d(x, size), x)


def _batch_norm(training):
    def backward(x, _):
        weight, mean, variance = x[0, :, 0, 0], x[0, :, 0, 1], x[0, :, 0, 2].exp()
        y, *saved, new_mean, new_variance = aten._native_batch_norm_legit_functional(
            x, weight, mean, mean, variance, training, 0.3, 1e-3
        )
        gradients = aten.native_batch_norm_backward(
            _slopes(y), x, weight, mean, variance, *saved, training, 1e-3, [True] * 3
        )
        return y, new_mean, new_variance, *gradients

    return backward


CONVOLUTIONS = {
    "plain": _convolution((6, 8, 3, 3), padding=1),
    "strided": _convolution((20, 8, 3, 2), stride=2, padding=1),
    "grouped and dilated": _convolution((6, 4, 3, 3), padding=1, dilation=2, groups=2),
    "padded past its kernel": _convolution((6, 4, 1, 1), padding=2, groups=2),
    "depthwise": _convolution((8, 1, 3, 3), padding=1, groups=8),
    "strided depthwise": _convolution((8, 1, 3, 3), stride=2, groups=8),
    "transposed": _convolution((8, 3, 3, 3), 2, 1, groups=2, transposed=True, extra=1),
    "one dimension": _convolution((16, 1, 4), stride=3, groups=8),
    "three dimensions": _convolution((4, 8, 2, 2, 3), padding=1),
}
OTHERS = {
    "deformable": _deformable(1, 1, False),
    "deformable, masked and grouped": _deformable(2, 2, True),
    "roi_align": _roi_align(2, True),
    "adaptive roi_align": _roi_align(-1, False),
    "roi_pool": _roi_pool,
    "max_pool": _max_pool([3, 3], [2, 2], [1, 1], [1, 1], False),
    "dilated max_pool": _max_pool([4, 3], [1, 2], [1, 0], [2, 1], True),
    "adaptive_max_pool": _adaptive_max_pool,
    "avg_pool": _avg_pool([3, 3], [2, 2], [1, 1], True, False, None),
    "adaptive_avg_pool": _adaptive_avg_pool((4, 13)),
    "batch_norm": _batch_norm(True),
    "frozen batch_norm": _batch_norm(False),
}
with torch.random.fork_rng():
    torch.manual_seed(0)
    _ARGS = torch.randn(2, 8, 9, 10), rois(11)
FAMILIES = {"convolution_gradients": (CONVOLUTIONS, _ARGS), "gradients": (OTHERS, _ARGS)}
