"""Relay's tensor and vision operators, against PyTorch, NumPy and TVM's reference code."""

import numpy as np
import pytest
import torch
import torchvision

import relay_frontend as relay
from tests.relay_frontend.by_hand import Cases


def test_arithmetic():
    cases = Cases()
    (x, a), (y, b) = cases.input(3, 5), cases.input(5)
    i, m = cases.input(values=np.array([7, -7, 5, -128], "int32"))
    j, n = cases.input(values=np.array([2, 2, -3, 3], "int32"))
    ties, _ = cases.input(values=[0.5, -0.5, 2.5, -1.5, 0.49999997, 8388609.0])
    byte, q = cases.input(values=np.array([0, 7, 255], "uint8"))
    cases.add(-(x + y) * x / relay.const(2.0) - y, -(a + b) * a / 2 - b)
    cases.add(relay.where(x > y, relay.exp(x), relay.abs(y)), torch.where(a > b, a.exp(), b.abs()))
    cases.add(relay.isfinite(relay.log(x)), a > 0)
    cases.add(i / j, torch.div(m, n, rounding_mode="trunc"))
    cases.add(relay.floor_divide(i, j), m // n)
    cases.add(relay.mod(i, j), torch.fmod(m, n))
    cases.add(relay.floor_mod(i, j), m % n)
    cases.add(relay.power(i, relay.const(2)), m**2)
    cases.add(relay.right_shift(i, relay.const(1)), m >> 1)
    cases.add(relay.round(ties), torch.tensor([1, -1, 3, -2, 0, 8388609.0]))
    cases.add(relay.clip(byte, -5, 300), q)
    cases.add(relay.clip(x, 0, 0.5).astype("float64"), a.clamp(0, 0.5).double())
    half = relay.cast(x, "float16")
    cases.add(relay.cast(relay.transpose(half * half), "float32"), (a.half() ** 2).T.float())
    cases.check()


def test_shapes_and_creation():
    cases = Cases()
    x, a = cases.input(2, 3, 4)
    for codes, shape in {
        (4, 0, 2): (4, 3, 2),
        (6, 1, -1): (6, 1, 4),
        (2, -2, 1): (2, 3, 4, 1),
        (-3, -2): (6, 4),
        (2, -4, -1, 3, -2): (2, 1, 3, 4),
    }.items():
        cases.add(relay.reshape(x, codes), a.reshape(shape))
    cases.add(relay.squeeze(relay.expand_dims(relay.transpose(x), -1, 2)), a.permute(2, 1, 0))
    parts = relay.split(x, [1, 3], axis=-1)
    cases.add(relay.concatenate([parts[2], parts[0]], 2), a[..., [3, 0]])
    cases.add(relay.stack(relay.split(x, 2), -1), torch.stack(a.split(1), -1))
    cases.add(relay.tile(x, (2,)), a.repeat(1, 1, 2))
    cases.add(relay.repeat(x, 2, 1), a.repeat_interleave(2, 1))
    cases.add(relay.full_like(x, relay.const(3)) + relay.ones((4,), "float32"), a * 0 + 4)
    cases.add(relay.arange(relay.const(1), relay.const(6), relay.const(2)), torch.arange(1.0, 6, 2))
    cases.add(relay.shape_of(x), np.array([2, 3, 4], "int32"))
    cases.check()


def test_indexing_and_reductions():
    cases = Cases()
    x, a = cases.input(2, 3, 4)
    i, n = cases.input(values=np.array([[-1, 5], [2, 0]], "int32"))
    j, m = cases.input(values=np.array([[1, 0, 1], [2, 2, 0]]))
    array = a.numpy()
    cases.add(relay.strided_slice(x, [0, 2, -1], [9, -9, 0], [1, -1, -2]), array[:, ::-1, :0:-2])
    cases.add(
        relay.strided_slice(x, [1, -3], [-1, 2], axes=[1, 2], slice_mode="size"), a[:, 1:, 1:3]
    )
    for mode in ("clip", "wrap"):
        cases.add(relay.take(x, i, 1, mode=mode), np.take(array, n.numpy(), 1, mode=mode))
    cases.add(relay.adv_index([x, relay.const([-1, 0])]), a[[-1, 0]])
    cases.add(relay.gather_nd(x, j), a[m[0], m[1]])
    cases.add(relay.gather(x, 2, relay.expand_dims(j, 2)), a.gather(2, m[..., None]))
    one_hot = relay.one_hot(j, relay.const(1), relay.const(0), 3, 1, "int64")
    cases.add(one_hot, torch.nn.functional.one_hot(m, 3).transpose(1, 2))
    cases.add(relay.topk(x, 2), (a.topk(2).values, a.topk(2).indices.int()))
    cases.add(relay.argsort(x, 1), a.argsort(1).int())
    cases.add(relay.sum(x, 1, exclude=True), a.sum((0, 2)))
    cases.add(relay.max(x, []), a.max())
    cases.add(relay.argmin(x, ()), a.argmin().int())
    cases.add(relay.sum(x, (0, 1, 2), exclude=True), a)
    cases.add(relay.sum(i), n.sum().int())
    cases.add(relay.mean(i, 1), np.array([2, 1], "int32"))
    cases.add(relay.any(j > relay.const(1, "int64"), 1), (m > 1).any(1))
    cases.add(relay.argmax(x, (1, 2), keepdims=True), a.flatten(1).argmax(1).int().view(2, 1, 1))
    cases.add(relay.argmax(j, 1, select_last_index=True), np.array([2, 1], "int32"))
    cases.add(relay.std(x, (0, 2), unbiased=True), a.std((0, 2)))
    cases.add(relay.logsumexp(x, 1), a.logsumexp(1))
    cases.add(relay.cumsum(j, 1, exclusive=True), m.cumsum(1) - m)
    cases.check()


def test_regions():
    cases = Cases()
    x, a = cases.input(2, 4, 9, 9)
    rois, boxes = cases.input(values=[[1, 1.0, 2, 12, 15], [0, 0, 0, 7, 9]])
    aligned = relay.vision.roi_align(relay.transpose(x, (0, 2, 3, 1)), rois, (2, 3), 0.5, 2, "NHWC")
    cases.add(aligned, torchvision.ops.roi_align(a, boxes, (2, 3), 0.5, 2).permute(0, 2, 3, 1))
    cases.add(relay.vision.roi_pool(x, rois, 2, 0.5), torchvision.ops.roi_pool(a, boxes, 2, 0.5))
    cases.check()


def test_suppression():
    rows = np.array(
        [
            [0, 0.1, 50, 50, 60, 60],  # below the score threshold
            [0, 0.7, 0, 0, 10, 5],  # overlaps the next by exactly a half
            [0, 0.9, 10, 10, 0, 0],  # with its corners swapped
            [1, 0.6, 0, 0, 10, 9],
            [-1, 0.8, 20, 20, 30, 30],  # has no class
            [0, 0.5, 20, 20, 30, 30],
        ],
        "float32",
    )
    cases = Cases()
    x, _ = cases.input(values=rows[None])
    count, valid, indices = relay.vision.get_valid_counts(x, 0.2)
    table = np.vstack([rows, np.full((1, 6), -1, "float32")])

    def found(*kept):
        return np.array([[*kept, *[-1] * (6 - len(kept))]], "int32")

    def suppressed(**options):
        return relay.vision.non_max_suppression(valid, count, indices, **options)

    cases.add(relay.Tuple([count, indices]), (np.array([4], "int32"), found(1, 2, 3, 5)))
    cases.add(suppressed(), (found(2, 3, 5), np.array([[3]], "int32")))
    cases.add(suppressed(force_suppress=True, top_k=3)[0], found(2))
    cases.add(suppressed(return_indices=False), table[found(2, -1, 3, 5)])
    at_the_top = suppressed(max_output_size=2, return_indices=False, invalid_to_bottom=True)
    cases.add(at_the_top, table[found(2, 3)])
    cases.check()


X = relay.var("x", shape=(2, 4, 6, 6))
N = relay.var("n", shape=(1,), dtype="int32")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: relay.add(X, N), TypeError, "add: the dtypes float32 and int32 differ"),
        (lambda: relay.exp(X * N), TypeError, "multiply: the dtypes"),
        (lambda: relay.exp(N), TypeError, "exp takes float"),
        (lambda: relay.add(X, 1.0), TypeError, "relay.const"),
        (lambda: relay.exp(relay.var("w")), ValueError, "shape of 'w' is not known"),
        (lambda: relay.exp(relay.split(X, 2)), TypeError, "index the tuple"),
        (lambda: relay.sum(X, 4), ValueError, "no axis 4"),
        (lambda: relay.reshape(X, (5, -1)), ValueError, "reshape"),
        (lambda: relay.reshape(X, N), NotImplementedError, "a computed newshape"),
        (lambda: relay.split(X, 3, 1), ValueError, "4 into 3"),
        (lambda: relay.gather(N, 0, X), ValueError, "rank 1"),
        (lambda: relay.gather(X, 1, relay.zeros((3, 1, 1, 1), "int32")), ValueError, "axis 0"),
        (lambda: relay.tile(X, -2), ValueError, "negative"),
        (lambda: relay.arange(0, 3, 0.5, "int32"), ValueError, "int32 cannot count"),
        (lambda: relay.clip(X, None, 1), ValueError, "both be numbers"),
        (lambda: relay.image.grid_sample(X, X, "linear"), ValueError, "method is one of"),
        (lambda: relay.image.grid_sample(X, X, padding_mode="reflect"), ValueError, "'reflection'"),
        (lambda: relay.topk(X, 7), ValueError, "7"),
        (lambda: relay.take(X, N, 1, batch_dims=1), NotImplementedError, "batch_dims"),
        (lambda: relay.var("x", shape=(-1, 3)), ValueError, r"relay.Any\(\)"),
        (lambda: relay.var("x", shape=(3,), dtype="int4"), ValueError, "int4"),
        (lambda: relay.const(2**40), ValueError, "int64"),
        (lambda: relay.vision.roi_align(X, X, 2, 1, mode="max"), NotImplementedError, "max"),
        (lambda: relay.vision.multibox_prior, AttributeError, "it offers"),
    ],
)
def test_misuse(make, error, message):
    with pytest.raises(error, match=message):
        make()
