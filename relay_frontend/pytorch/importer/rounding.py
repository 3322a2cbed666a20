"""Where a model that uses bfloat16 or float16 rounds.

The imported graph holds such values in float32. It rounds one where the model makes it from
another type or from numbers, and where the model returns it.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch.fx import Node

from relay_frontend.pytorch.internals import tree_leaves
from relay_frontend.pytorch.nodes import layer_of, name_of, shape_only_argument
from topi_ext.language.dtypes import HALF_FLOATS

_CASTS = ("_to_copy", "to", "type_as", "convert_element_type")
_OVERWRITERS = ("copy", "fill")  # they read only the shape and dtype of their first argument


def half_type_of(node: Node) -> str | None:
    """The dtype of a node's one result, if that is a 16-bit float."""
    dtype = str(getattr(node.meta.get("val"), "dtype", "")).removeprefix("torch.")
    return dtype if dtype in HALF_FLOATS else None


def made_half_type(node: Node) -> str | None:
    """`half_type_of` the node, unless it reads values that already have that type."""
    if not (dtype := half_type_of(node)):
        return None
    ignored = 0 if name_of(node.target) in _OVERWRITERS else shape_only_argument(node.target)
    operands = [arg for place, arg in enumerate(node.args) if place != ignored]
    sources = (leaf for leaf in tree_leaves((operands, node.kwargs)) if isinstance(leaf, Node))
    return None if any(dtype in _float_types(source) for source in sources) else dtype


def rounding_by_layer(nodes: Iterable[Node]) -> dict[str, str]:
    """The 16-bit type in which PyTorch computes each layer, with "" for the whole model.

    The longest prefix of a layer's name decides, so a wide layer within a narrow one has "float32".
    """
    used = defaultdict[str, set[str]](set)
    for node in nodes:
        if node.op == "call_function" and name_of(node.target) not in _CASTS:
            used[layer_of(node)].update(_float_types(node)[:1])
    types = {layer: _finest(dtypes) for layer, dtypes in sorted(used.items()) if dtypes}
    narrow = tuple(layer for layer, dtype in types.items() if dtype in HALF_FLOATS)
    if narrow and len(set(types.values())) == 1:
        return {"": types[narrow[0]]}
    return {layer: dtype for layer, dtype in types.items() if layer.startswith(narrow)}


def _float_types(node: Node) -> list[str]:
    results = (x for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor))
    return [str(x.dtype).removeprefix("torch.") for x in results if x.is_floating_point()]


def _finest(dtypes: set[str]) -> str:
    if not dtypes.issubset(HALF_FLOATS):
        return "float32"
    return "float16" if "float16" in dtypes else "bfloat16"
