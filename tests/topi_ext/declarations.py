"""A few tiny calls of every graph operator's declaration. Arrays stand for tensors."""

import numpy as np

from topi_ext.scalars.functions import FUNCTIONS

_random = np.random.default_rng(0)


def floats(*shape):
    return _random.standard_normal(shape, "float32")


def whole(end, *shape, dtype="int64"):
    return _random.integers(0, end, shape).astype(dtype)


def small(*shape, dtype):
    return _random.integers(-64, 64, shape).astype(dtype)


def call(*args, **options):
    return args, options


def _elementwise(function):
    binary = "add sub mul div trunc_divide floor_divide fmod remainder maximum minimum fmax fmin "
    binary += "clamp_min clamp_max eq ne lt le gt ge pow atan2 hypot copysign nextafter leaky_relu"
    counts = dict.fromkeys(binary.split(), 2) | {"clamp": 3, "where": 3, "softplus": 3, "elu": 4}
    if function.startswith(("logical", "bitwise")):
        dtype = "bool" if function.startswith("logical") else "int32"
        operands = [whole(3, 8, dtype=dtype) for _ in range(1 if function.endswith("not") else 2)]
        return call(*operands, function=function, dtype=dtype)
    operands = [floats(8) * 2 for _ in range(counts.get(function, 1))]
    if function in ("sqrt", "rsqrt", "pow", "acosh") or function.startswith("log"):
        operands[0] = np.abs(operands[0]) + 1
    if function in ("asin", "acos", "atanh"):
        operands[0] = np.tanh(operands[0] / 2)
    return call(*operands, function=function, dtype="float32")


IMAGE, WEIGHT, BIAS = floats(1, 4, 5, 5), floats(2, 4, 2, 2), floats(2)
GRAD, OFFSET, MASK = floats(1, 2, 4, 4), floats(1, 8, 4, 4), floats(1, 4, 4, 4)
MATRIX, VECTOR, CHANNELS = floats(3, 5), floats(5), floats(4)
POOLED = floats(1, 4, 3, 3)
# The last lies off the map, so that its bins are empty.
ROIS = np.float32([[0, 0.3, 0.6, 3.7, 4.2], [0, 2, 1, 2.4, 3], [0, 20, 20, 24, 24]])
BINS = floats(3, 4, 2, 2)
BOXES = np.tile(_random.random((12, 2), "float32") * 3, 2) + np.float32([0, 0, 3, 3])
SCORES = floats(12)
LONG_MASK = floats(2, 150) > 1.5  # of two blocks
LONG_MASK.flat[256] = True  # the first of a block, which has none before it to count
TOTALS = np.int64([0, LONG_MASK.ravel()[:256].sum(), LONG_MASK.sum()])
REINDEX_OPS = ("add", "multiply", "maximum", "minimum")
REDUCERS = ("sum", "prod", "max", "min")
_LSTM = dict(projection=floats(2, 1, 1, 2, 16), gates="ifgo", direction="bidirectional")
_GRU = dict(candidate_bias=floats(1, 2), lengths=np.int64([3, 1]), gates="zrn", resets_first=True)

CALLS = {
    "conv2d": [call(IMAGE, WEIGHT, BIAS, padding=1), call(IMAGE, floats(4, 1, 3, 3), groups=4)],
    "convolution": [call(floats(1, 4, 7), floats(2, 2, 3), stride=2, groups=2)],
    "conv_transpose": [call(GRAD, WEIGHT, CHANNELS, stride=2, padding=1)],
    "deform_conv2d": [call(IMAGE, OFFSET, WEIGHT, BIAS, mask=MASK)],
    "im2col": [call(IMAGE, 2, padding=1, stride=2)],
    "col2im": [call(floats(1, 8, 9), 4, 2), call(floats(1, 16, 4), 5, 4)],
    "roi_align": [call(IMAGE, ROIS, 2), call(IMAGE, ROIS, 2, sampling_ratio=2, aligned=True)],
    "roi_pool": [call(IMAGE, ROIS, 2)],
    "ps_roi_align": [call(IMAGE, ROIS, 2)],
    "ps_roi_pool": [call(IMAGE, ROIS, 2)],
    "box_iou": [call(BOXES, BOXES[:3])],
    "nms": [call(BOXES, SCORES, 0.4)],
    "batched_nms": [call(BOXES, SCORES, whole(2, 12), 0.4, limit) for limit in (None, 2)],
    "multi_scale_roi_align": [
        call(ROIS, whole(2, 3), IMAGE, POOLED, output_size=2, scales=(1, 0.5), sampling_ratio=2)
    ],
    "paste_masks": [call(floats(2, 1, 3, 3), BOXES[:2], 6, 7)],
    "keypoints": [call(floats(2, 2, 4, 4), BOXES[:2])],
    "elementwise": [_elementwise(function) for function in FUNCTIONS],
    "checked_divisor": [call(np.int32([3, -2])), call(np.int32([3, 0]))],
    "integer_power": [call(whole(5, 6) - 2, whole(6, 6) - 1)],
    "checked_index": [call(np.int64([-2, 1]), 3, wraps) for wraps in (True, False)],
    "gather": [call(MATRIX, whole(7, 3, 2) - 1, shape=(3, 2), axes=(0, None))],
    "scatter": [
        call(MATRIX, whole(5, 3, 5) - 1, shape=(3, 3), axes=(0, None), function=function)
        for function in REDUCERS
    ],
    "put": [call(MATRIX, floats(3, 4), whole(5, 3, 4), axes=(0, None))],
    "sort": [call(whole(3, 5, 2), 0, False), call(MATRIX, 1, True, 3)],
    "running_counts": [call(LONG_MASK)],
    "nonzero": [call(LONG_MASK, TOTALS, int(TOTALS[-1]) + spare) for spare in (0, 5, -5)],
    "name_sizes": [call(TOTALS, ())],
    "reindex": [call(MATRIX, (4, 4), ("i0-1", "i1*2"), 7)],
    "reindex_reduce": [
        *(call(MATRIX, op, (6,), ("i0+i1",)) for op in REINDEX_OPS),
        call(whole(9, 4, 3, dtype="int32"), "add", (6,), ("i0+i1",)),
        call(whole(9, 4, 3), "multiply", (6,), ("i0+i1",)),
    ],
    "broadcast": [call(VECTOR, (5, 2), (1,))],
    "linear": [call(MATRIX, floats(2, 5), BIAS)],
    "matmul": [call(floats(2, 3, 5), floats(1, 5, 2))],
    "attention": [
        call(floats(1, 3, 2), floats(1, 5, 2), floats(1, 5, 2), MATRIX > 0, 0.5),
        call(floats(1, 3, 2), floats(1, 16, 2), floats(1, 16, 2), None, 0.5, True),
        call(
            floats(1, 3, 2),
            floats(1, 5, 2),
            floats(1, 5, 2),
            None,
            0.5,
            False,
            MATRIX > 0,
            -9.0,
            "zero",
        ),
    ],
    "recurrence": [
        call(floats(3, 2, 16), floats(2, 4, 1, 1, 16), floats(2, 2, 1), floats(2, 2, 2), **_LSTM),
        call(floats(3, 2, 6), floats(1, 3, 1, 2, 16), floats(1, 2, 2), **_GRU),
    ],
    "checked_lengths": [call(np.int32([2, 3]), 3, for_packing) for for_packing in (False, True)],
    "pack_weight": [
        call(MATRIX, (1, 0), width=2),
        call(floats(2, 2, 3, 3), (2, 3, 1, 0), winograd_tile=2),
    ],
    "permute": [call(IMAGE, (0, 3, 1, 2))],
    "reshape": [call(MATRIX, (5, 3)), call(MATRIX, (3, 1, 5))],
    "strided_slice": [call(MATRIX, 1, 4, 3, -2)],
    "expand": [call(VECTOR, (2, 5))],
    "concat": [call(MATRIX, floats(3, 2), floats(3, 1), axis=1)],
    "pad": [call(MATRIX, (1, -1), (0, 2), 7)],
    "place": [call(MATRIX, (1, 0), (0, 2))],
    "overlay": [call(np.float32([1, 2, 0]), np.float32([0, 0, 3]))],
    "in_strips": [call(MATRIX, 1)],
    "table_of": [call(MATRIX)],
    "full": [call((2, 3), 7, "int32")],
    "arange": [call(5, 1, 0.25, "float32")],
    "roll": [call(MATRIX, (1, -2))],
    "extend": [call(MATRIX, (0, 2), (1, 1), mode) for mode in ("reflect", "replicate", "circular")],
    "sliding": [call(MATRIX, 1, 3, 2)],
    "diagonal": [call(MATRIX, 1)],
    "with_diagonal": [call(MATRIX, BIAS, -1)],
    "with_slice": [call(MATRIX, floats(3, 2), 1, 1, 2)],
    "batch_norm": [call(IMAGE, floats(4), floats(4) ** 2, floats(4), CHANNELS, 1e-5)],
    "norm_scale": [call(VECTOR**2, VECTOR, 1e-5)],
    "batch_statistics": [call(IMAGE)],
    "softmax": [call(MATRIX, 1), call(MATRIX, 0, log=True)],
    "layer_norm": [call(MATRIX, VECTOR, floats(5), 1, 1e-5)],
    "group_norm": [call(IMAGE, CHANNELS, floats(4), 2, 1e-5)],
    "max_pool": [call(IMAGE, 2, 2, ceil_mode=True)],
    "avg_pool": [call(IMAGE, 3, 2, 1, count_include_pad=False)],
    "adaptive_avg_pool": [call(IMAGE, (2, 3))],
    "adaptive_max_pool": [call(IMAGE, (2, 3))],
    "reduce": [call(MATRIX, function, (1,), False) for function in (*REDUCERS, "mean")],
    "arg_reduce": [call(whole(3, 3, 5), "max", 1)],
    "running": [call(MATRIX, function, 1) for function in REDUCERS],
    "median": [call(MATRIX, 1, False), call(whole(9, 200, 2, dtype="int32") - 4, 0, True)],
    "kth_value": [call(MATRIX, 0, 2)],
    "dense_ranks": [call(whole(4, 6, 2))],
    "run_numbers": [call(whole(2, 9, 2))],
    "bins_needed": [call(whole(9, 5), 3)],
    "tally": [call(whole(4, 9), 3)],
    "weighted_tally": [call(whole(3, 5), VECTOR, 3)],
    "first_in_bins": [call(np.int64([1, 1, 0, 2, 0]), 3)],
    "histogram": [call(SCORES, 4, -1.0, 1.0), call(SCORES, 4, 0.0, 0.0)],
    "strided": [call(SCORES, (2, 3), (1, 4), 2)],
    "resize": [
        *(call(MATRIX, (0, 1), (4, 3), m) for m in ("nearest", "nearest-exact", "linear", "cubic")),
        call(MATRIX, (1,), (2,), "linear", antialias=True),
    ],
    "resample": [
        call(MATRIX, (0, 1), (4, 3), (None, 0.7), "round_prefer_ceil"),
        call(MATRIX, (1,), (2,), (None,), "cubic", antialias=True, excludes_outside=True),
        call(MATRIX, (0, 1), (4, 3), (None, None), "linear", "tf_crop_and_resize"),
    ],
    "resize_bytes": [
        call(whole(256, 1, 2, 5, 7, dtype="uint8"), (3, 9), "cubic"),
        call(
            whole(256, 1, 5, 7, 2, dtype="uint8"), (2, 3), "linear", antialias=True, layout="NHWC"
        ),
    ],
    "resize_frame": [
        call(whole(256, 9, 7, 3, dtype="uint8"), (4, 3), (1, -1), (2, 5), *options)
        for options in (("lanczos",), ("nearest",), ("box", (1 << 15, 1 << 14, 1 << 14), 1))
    ],
    "look_up_levels": [call(whole(256, 2, 2, 3, dtype="uint8"), floats(3, 256), True)],
    "fourier": [
        call(MATRIX, floats(3, 5), axis=0, is_inverse=True, scaling="root"),
        call(floats(2, 6), axis=1, is_one_sided=True),
    ],
    "fourier_to_real": [call(MATRIX, floats(3, 5), axis=1, length=n) for n in (8, 9)],
    "grid_sample": [
        call(IMAGE, floats(1, 2, 3, 2), *modes)
        for modes in (("bilinear", "zeros"), ("nearest", "border"), ("bicubic", "reflection"))
    ],
    "conv_input": [call(GRAD, WEIGHT, IMAGE.shape)],
    "conv_weight": [call(GRAD, IMAGE, 2), call(MASK, IMAGE, 2, groups=4)],
    "conv_bias": [call(GRAD)],
    "mirrored": [call(WEIGHT, 2)],
    "deform_conv2d_data": [call(GRAD, IMAGE, OFFSET, WEIGHT, mask=MASK)],
    "deform_conv2d_weight": [call(GRAD, IMAGE, OFFSET, WEIGHT.shape, mask=MASK)],
    "roi_align_input": [call(BINS, ROIS, IMAGE.shape, sampling_ratio=ratio) for ratio in (-1, 2)],
    "roi_pool_input": [call(BINS, ROIS, whole(26, *BINS.shape, dtype="int32") - 1, IMAGE.shape)],
    "reindex_reduce_input": [call(floats(6), MATRIX, op, ("i0+i1",)) for op in REINDEX_OPS[:3]],
    "max_pool_input": [call(POOLED, whole(25, *POOLED.shape), IMAGE.shape, 3, 1, 0, 1, False)],
    "avg_pool_input": [call(POOLED, IMAGE.shape, 3, 2, 1, False, False, None)],
    "adaptive_avg_pool_input": [call(POOLED, IMAGE.shape)],
    "to_steps": [
        call(MATRIX, VECTOR * 200, zero, dtype) for zero, dtype in ((9, "uint8"), (-9, "int8"))
    ],
    "widen": [call(whole(256, 3, 5, dtype="uint8"), VECTOR, 9)],
    "narrow_attention": [
        call(*(floats(1, 2, 5, 8).astype("float16") for _ in range(3)), None, 0.3, is_causal=True)
    ],
    "narrow_product": [
        call(whole(256, 1, 4, 4, 4, dtype="uint8"), small(3, 3, 4, 8, dtype="int8"), 1, 1, fill=9),
        call(whole(256, 3, 8, dtype="uint8"), small(8, 5, dtype="int8"), has_small_pairs=True),
    ],
    "int16_product": [call(floats(3, 4), small(4, 5, dtype="int16"), CHANNELS)],
    "integer_winograd": [
        call(floats(1, 4, 4, 16), small(4, 4, 16, 16, dtype="int16"), floats(16), floats(4, 4, 16))
    ],
    "quantize": [call(MATRIX, VECTOR / 40, whole(9, 5), -128, 127, "int8")],
    "dequantize": [call(whole(256, 3, 5, dtype="uint8"), VECTOR, whole(9, 5))],
    "batch_norm_sums": [call(floats(*IMAGE.shape), IMAGE, CHANNELS)],
}
