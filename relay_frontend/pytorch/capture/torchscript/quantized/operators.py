"""What each of TorchScript's operators gives on quantised tensors."""

from collections.abc import Callable
from typing import Any

import torch

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.pytorch.capture.torchscript.known import (
    as_tensors,
    dtype_of_code,
    eagerly,
    value_of,
)
from relay_frontend.pytorch.capture.torchscript.operators import evaluate
from relay_frontend.pytorch.capture.torchscript.quantized import layers
from relay_frontend.pytorch.capture.torchscript.quantized.tensors import Quantized, integer_type
from relay_frontend.pytorch.capture.torchscript.quantized.weights import Packed, is_packed
from relay_frontend.pytorch.internals import parse_schema, tree_leaves, tree_map_only

# These only pick elements, or read a shape, so the integers serve as they are.
_ON_INTEGERS = {
    *("alias", "channel_shuffle", "chunk", "clone", "contiguous", "detach", "expand", "expand_as"),
    *("flatten", "flip", "index", "index_select", "movedim", "narrow", "permute", "repeat"),
    *(
        "pixel_shuffle",
        "pixel_unshuffle",
        "reshape",
        "select",
        "slice",
        "split",
        "split_with_sizes",
    ),
    *("squeeze", "squeeze_", "t", "transpose", "unbind", "unflatten", "unsqueeze", "unsqueeze_"),
    *("view", "view_as", "reshape_as", "size", "dim", "numel", "len", "_shape_as_tensor"),
    *(f"{name}{n}d" for n in (1, 2, 3) for name in ("max_pool", "quantized_max_pool")),
    *(f"{name}{n}d" for n in (1, 2, 3) for name in ("reflection_pad", "replication_pad")),
    *(f"{name}{n}d" for n in (1, 2, 3) for name in ("upsample_nearest", "_upsample_nearest_exact")),
}
_AVERAGES = {
    *(f"{name}{n}d" for n in (1, 2, 3) for name in ("avg_pool", "adaptive_avg_pool")),
    *("mean", "upsample_bilinear2d"),
}
_KEEPING_SCALE = {"gelu", "leaky_relu", "threshold", "cat", "stack", "concat"}
_DROPOUTS = {"dropout", "feature_dropout"}
# The scale of each function with a fixed range, and its zero point above the least integer.
_FIXED_RANGES = {"sigmoid": (1 / 256, 0), "hardsigmoid": (1 / 256, 0), "tanh": (1 / 128, 128)}
_CONTAINERS = {
    "__getitem__",
    "append",
    "extend",
    "list",
    "_set_item",
    "__is__",
    "__isnot__",
    "insert",
}


def is_quantized(node: Any, args: list[Any]) -> bool:
    namespace, _, name = node.kind().partition("::")
    if namespace == "quantized" or (namespace == "aten" and name.startswith("quantize")):
        return True
    if namespace != "aten" or name in _CONTAINERS:
        return False
    is_on_list = bool(args) and isinstance(args[0], list | dict) and name not in _KEEPING_SCALE
    return not is_on_list and any(isinstance(leaf, Quantized) for leaf in tree_leaves(args))


def evaluate_quantized(node: Any, args: list[Any], layer: str) -> Any:
    namespace, _, name = node.kind().partition("::")
    result = _of_layer(node, name, args) if namespace == "quantized" else _of_aten(node, name, args)
    if result is NotImplemented:
        raise UnsupportedOperatorError({f"{namespace}.{name} on quantised tensors": [layer]})
    return result


def _of_layer(node: Any, name: str, args: list[Any]) -> Any:
    plain = name if name.endswith(("leaky_relu", "relu6")) else name.replace("_relu", "")
    args = list(map(_unpacked, args))
    if plain in ("linear_dynamic", "linear_dynamic_fp16"):
        result = layers.dynamic_linear(*args)
        return result if plain == name else result.relu()
    if plain.removesuffix("_scalar") in ("add", "mul") and len(args) == 2:
        x, number = args if isinstance(args[0], Quantized) else args[::-1]
        apply = layers.add_number if plain.startswith("add") else layers.multiply_by_number
        x = apply(x, value_of(number))
        return x if plain == name else _clamped(x, 0, None)
    if plain == "relu6":
        return _clamped(args[0], 0, 6, in_place=args[1])
    if plain == "dropout" and not args[-1]:
        return args[0]
    if plain not in layers.FLOAT_FORMS:
        return _of_aten(node, name, args) if plain == "clamp" else NotImplemented
    names = [argument.name.lower() for argument in parse_schema(node.schema()).arguments]
    at = next(i for i, name in enumerate(names) if "zero_point" in name) - 1
    first = _first(args)
    scale, zero_point = args[at : at + 2]
    result = layers.FLOAT_FORMS[plain](*_floats(args[:at] + args[at + 2 :]))
    result = Quantized.of(
        result if plain == name else result.relu(),
        first.scale if scale is None else value_of(scale),
        first.zero_point if zero_point is None else value_of(zero_point),
        first.dtype,
    )
    return _written(first, result) if plain == "leaky_relu" and args[2] else result


def _of_aten(node: Any, name: str, args: list[Any]) -> Any:
    if name == "quantize_per_tensor":
        dtype = integer_type(_dtype_of(args[3]))
        return Quantized.of(as_tensors(args[0]), value_of(args[1]), int(value_of(args[2])), dtype)
    if not any(isinstance(leaf, Quantized) for leaf in tree_leaves(args)):
        return NotImplemented
    x = _first(args)
    plain = name.removesuffix("_")
    in_place = plain != name
    if name in _READERS:
        return _READERS[name](x)
    if name in _ON_INTEGERS:
        result = evaluate(node, tree_map_only(Quantized, lambda q: q.integers, args))
        return tree_map_only(torch.Tensor, x.holding, result)
    if plain in _DROPOUTS and not args[2]:
        return x
    if plain in ("relu", "relu6", "hardtanh", "clamp"):
        bounds = {"relu": (0, None), "relu6": (0, 6)}.get(plain) or map(value_of, args[1:3])
        return _clamped(x, *bounds, in_place=in_place)  # type: ignore[misc]
    if name in ("pad", "constant_pad_nd"):
        fill = x.integer_for(args[-1] or 0) if name != "pad" or args[2] == "constant" else args[-1]
        return x.holding(evaluate(node, [x.integers, *args[1:-1], fill]))
    if name in _AVERAGES:
        steps = x.in_steps()
        return x.holding(steps.rounded(evaluate(node, [steps.floats(), *args[1:]])).integers)
    if plain in _KEEPING_SCALE:
        result = x.rounded(evaluate(node, _floats(args)))
        return _written(x, result) if in_place else result
    if name in _FIXED_RANGES:
        scale, above = _FIXED_RANGES[name]
        return Quantized.of(evaluate(node, _floats(args)), scale, x.limits[0] + above, x.dtype)
    return NotImplemented


_READERS: dict[str, Callable[[Quantized], Any]] = {
    "dequantize": Quantized.floats,
    "int_repr": lambda x: x.integers.clone(),
    "q_scale": lambda x: x.scale,
    "q_zero_point": lambda x: x.zero_point,
}


def _dtype_of(code: int) -> torch.dtype:
    return {12: torch.qint8, 13: torch.quint8, 14: torch.qint32}.get(code) or dtype_of_code(code)


def _unpacked(arg: Any) -> Any:
    """A frozen module's weights are constants, and so is a PReLU's quantised slope."""
    with eagerly():
        if isinstance(arg, torch.Tensor) and arg.is_quantized:
            return arg.dequantize()
        return Packed.of(arg) if is_packed(arg) else arg


def _first(args: list[Any]) -> Quantized:
    return next(leaf for leaf in tree_leaves(args) if isinstance(leaf, Quantized))


def _floats(args: list[Any]) -> list[Any]:
    return as_tensors(tree_map_only(Quantized, Quantized.floats, args))


def _clamped(
    x: Quantized, low: float | None, high: float | None, in_place: bool = False
) -> Quantized:
    bounds = (None if bound is None else x.integer_for(bound) for bound in (low, high))
    result = x.holding(x.integers.clamp(*bounds))
    return _written(x, result) if in_place else result


def _written(x: Quantized, result: Quantized) -> Quantized:
    """Into the memory of `x`, so that its views and its later readers see the change."""
    x.integers.copy_(result.integers)
    x.scale, x.zero_point = result.scale, result.zero_point
    return x
