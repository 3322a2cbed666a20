"""Dense layers, activations, and the layers that only move elements."""

from collections.abc import Sequence
from typing import Any

from relay_frontend import image
from relay_frontend.expr.operands import Call
from relay_frontend.importing import products, reshaping, windows
from relay_frontend.importing.tensors import Tensor, dtype_of, rank_of, shape_of

_PAD_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}
_UPSAMPLINGS = {"nearest_neighbor": "nearest_neighbor", "bilinear": "linear", "bicubic": "cubic"}


def in_result_type(call: Call, a: Tensor, b: Tensor, out_dtype: str) -> tuple[Tensor, Tensor]:
    """A product's operands, which may differ in dtype only where `out_dtype` is given."""
    if not out_dtype:
        call.require_one_dtype(a, b)
    return call.cast(a), call.cast(b)


def dense(data: Tensor, weight: Tensor, units: int | None = None, out_dtype: str = "") -> Tensor:
    """`data @ weight.T`."""
    return _product("nn.dense", data, weight, units, out_dtype, False, True)


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    return _product("nn.matmul", tensor_a, tensor_b, units, out_dtype, transpose_a, transpose_b)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    call = Call("nn.batch_matmul", tensor_a, tensor_b, dtype=out_dtype)
    if (rank_of(tensor_a), rank_of(tensor_b)) != (3, 3):
        raise call.error(f"both must have rank 3, not {tensor_a.ty} and {tensor_b.ty}")
    a, b = in_result_type(call, tensor_a, tensor_b, out_dtype)
    return products.matmul(call, _turned(call, a, transpose_a), _turned(call, b, transpose_b))


def _product(
    name: str, a: Tensor, b: Tensor, units: Any, out_dtype: str, turns_a: bool, turns_b: bool
) -> Tensor:
    call = Call(name, a, dtype=out_dtype)
    if rank_of(a) < 1 + turns_a:
        raise call.error(f"the data cannot be {a.ty}")
    a = _turned(call, a, turns_a)
    units = call.known("units", units)
    call.weight(b, [shape_of(a)[-1], units][:: -1 if turns_b else 1], dtype_of(a))
    if rank_of(b) < 2 or (turns_b and name == "nn.dense" and rank_of(b) != 2):
        raise call.error(f"the weight must be a matrix, not {b.ty}")
    if units is not None and not call.same(shape_of(b)[-2 if turns_b else -1], units):
        raise call.error(f"the weight is {b.ty}, which does not give units={units}")
    a, b = in_result_type(call, a, b, out_dtype)
    if turns_b and rank_of(b) == 2:
        return products.linear(call, a, b, None)
    return products.matmul(call, a, _turned(call, b, turns_b))


def _turned(call: Call, x: Tensor, is_wanted: bool) -> Tensor:
    return reshaping.swap_axes(call, x, -1, -2) if is_wanted else x


def bias_add(data: Tensor, bias: Tensor, axis: int = 1) -> Tensor:
    call = Call("nn.bias_add", data)
    axis = call.axis(axis, rank_of(data))
    return call.apply("add", data, call.along(call.vector("bias", bias, data, axis), data, axis))


def relu(data: Tensor) -> Tensor:
    return Call("nn.relu", data).apply("relu", data)


def leaky_relu(data: Tensor, alpha: float = 0.01) -> Tensor:
    call = Call("nn.leaky_relu", data)
    call.require_floats(data)
    return call.apply("leaky_relu", data, call.known("alpha", alpha))


def prelu(data: Tensor, alpha: Tensor, axis: int = 1) -> Tensor:
    call = Call("nn.prelu", data)
    call.require_floats(data)
    axis = call.axis(axis, rank_of(data))
    slopes = call.vector("alpha", alpha, data, axis)
    return call.apply("leaky_relu", data, call.along(slopes, data, axis))


def dropout(data: Tensor, rate: float = 0.5) -> Tensor:
    """For inference, so it drops nothing."""
    Call("nn.dropout", data)
    return data


def batch_flatten(data: Tensor) -> Tensor:
    call = Call("nn.batch_flatten", data)
    batch, *rest = shape_of(call.at_least_vector(data))
    return call.reshape(data, (batch, call.product(rest)))


def pad(
    data: Tensor, pad_width: Sequence[Sequence[int]], pad_value: Any = 0, pad_mode: str = "constant"
) -> Tensor:
    call = Call("nn.pad", data)
    call.choice("pad_mode", pad_mode, tuple(_PAD_MODES))
    pairs = call.known("pad_width", pad_width)
    if not isinstance(pairs, list) or len(pairs) != rank_of(data):
        raise call.error(
            f"pad_width needs a pair for each of {rank_of(data)} axes, not {pad_width}"
        )
    before, after = zip(*(call.ints("pad_width", pair, 2) for pair in pairs))
    value = call.known("pad_value", pad_value)
    return call.emit(windows.pad(call, data, before, after, _PAD_MODES[pad_mode], value))


def mirror_pad(data: Tensor, pad_width: Sequence[Sequence[int]], mode: str = "SYMMETRIC") -> Tensor:
    if mode != "REFLECT":
        raise Call("nn.mirror_pad", data).refusal(f"mode={mode!r}")
    return pad(data, pad_width, pad_mode="reflect")


def upsampling(
    data: Tensor,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Tensor:
    """Without `align_corners` the first pixels coincide, and not the edges as in PyTorch."""
    call = Call("nn.upsampling", data)
    call.choice("method", method, tuple(_UPSAMPLINGS))
    old = call.fixed("image size", shape_of(call.relaid(data, layout, "NCHW"))[2:])
    size = [int(n * scale + 0.5) for n, scale in zip(old, call.known("scale", [scale_h, scale_w]))]
    mode = "align_corners" if align_corners else "asymmetric"
    return image.resize2d(data, size, None, layout, _UPSAMPLINGS[method], mode)


def depth_to_space(
    data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR"
) -> Tensor:
    call = Call("nn.depth_to_space", data)
    call.choice("mode", mode, ("DCR", "CRD"))
    x = call.relaid(data, layout, "NCHW")
    batch, channels, height, width = shape_of(x)
    _check_blocks(call, [channels], block_size, block_size**2)
    sizes = dict(
        N=batch, C=channels // block_size**2, H=height, W=width, y=block_size, x=block_size
    )
    order = "NyxCHW" if mode == "DCR" else "NCyxHW"
    blocks = call.relaid(call.reshape(x, [sizes[axis] for axis in order]), order, "NCHyWx")
    result = call.reshape(blocks, (batch, sizes["C"], height * block_size, width * block_size))
    return call.relaid(result, "NCHW", layout)


def space_to_depth(data: Tensor, block_size: int, layout: str = "NCHW") -> Tensor:
    call = Call("nn.space_to_depth", data)
    x = call.relaid(data, layout, "NCHW")
    batch, channels, *sizes = shape_of(x)
    _check_blocks(call, sizes, block_size, block_size)
    rows, columns = (size // block_size for size in sizes)
    blocks = call.reshape(x, (batch, channels, rows, block_size, columns, block_size))
    stacked = call.relaid(blocks, "NCHyWx", "NyxCHW")
    result = call.reshape(stacked, (batch, channels * block_size**2, rows, columns))
    return call.relaid(result, "NCHW", layout)


def _check_blocks(call: Call, sizes: Sequence[Any], block_size: int, divisor: int) -> None:
    if block_size < 1 or any(size % divisor for size in call.fixed("size", sizes)):
        raise call.error(f"{sizes} cannot be cut up for block_size={block_size}")
