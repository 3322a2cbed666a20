"""The user's `dynamic_shapes`, read into one table of dimensions a tensor.

Export is told only that a dimension is dynamic. It rejects a named `Dim` whose range admits a size
that any operator would refuse, such as an image smaller than a kernel. Here such limits narrow the
model's signature instead, and the signature keeps the names and the relations between them.
"""

import inspect
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.export import AdditionalInputs, Dim, ExportedProgram, ShapesCollection
from torch.export.graph_signature import InputKind

from relay_frontend.pytorch.capture.size_guards import shape_env_of
from relay_frontend.pytorch.internals import check_dynamic_shapes, tree_leaves, tree_map_with_path

Axes = dict[int, Any]  # axis -> Dim, or a hint such as Dim.AUTO


def declared_axes(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> list[Axes]:
    """What `dynamic_shapes` says of each leaf of `(args, kwargs)`."""
    leaves = tree_leaves((args, kwargs))
    if isinstance(dynamic_shapes, ShapesCollection | AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(function, args, kwargs)
    if not dynamic_shapes:
        return [{} for _ in leaves]

    signature = inspect.signature(function)
    bound = signature.bind(*args, **kwargs).arguments
    if _is_spread(signature, dynamic_shapes):
        dynamic_shapes = (tuple(dynamic_shapes),)
    check_dynamic_shapes(dict(bound), dynamic_shapes)
    found: list[tuple[Any, Axes]] = []

    def note(_: Any, leaf: Any, shape: Any) -> None:
        if shape is not None and not isinstance(leaf, torch.Tensor):
            raise ValueError(f"dynamic_shapes can only vary a tensor's sizes, not {leaf!r}")
        entries = shape.items() if isinstance(shape, dict) else enumerate(shape or ())
        axes = {axis % leaf.dim(): dim for axis, dim in entries if not isinstance(dim, int | None)}
        found.append((leaf, axes))

    by_name = isinstance(dynamic_shapes, dict)
    arguments = dict(bound) if by_name else type(dynamic_shapes)(bound.values())
    tree_map_with_path(note, arguments, dynamic_shapes, tree_name="inputs")
    _check_examples(found)
    # One tensor may be passed twice, so each entry is used once.
    return [
        found.pop(next(i for i, (other, _) in enumerate(found) if other is leaf))[1]
        for leaf in leaves
    ]


def _is_spread(signature: inspect.Signature, dynamic_shapes: Any) -> bool:
    """For `forward(*inputs)`, as torchvision's v2 transforms have, export wants one more tuple."""
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    is_listed = isinstance(dynamic_shapes, tuple | list) and isinstance(dynamic_shapes[0], dict)
    return is_listed and kinds == [inspect.Parameter.VAR_POSITIONAL]


def as_hints(leaves: list[Any], declared: list[Axes]) -> ShapesCollection:
    """`declared` as export's hints, with the ranges but without the names."""
    hints = ShapesCollection()
    for leaf, axes in zip(leaves, declared, strict=True):
        if axes:
            hints[leaf] = {axis: _hint(dim) for axis, dim in axes.items()}
    return hints


def refuse_fixed_sizes(program: ExportedProgram, declared: list[Axes]) -> None:
    """Export reports a dynamic size that the model fixes, except where it is fixed at 1."""
    shape_env = shape_env_of(program)
    facts = [part for guard in shape_env.guards for part in sympy.And.make_args(guard.expr)]
    specs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    inputs = [node for node, spec in specs if spec.kind == InputKind.USER_INPUT]
    for node, axes in zip(inputs, declared):
        for axis, dim in axes.items():
            size = sympy.sympify(node.meta["val"].shape[axis])
            is_required = isinstance(dim, Dim) or dim.type == Dim.DYNAMIC.type
            if is_required and any(_fixes_at_one(fact, size) for fact in facts):
                raise ValueError(
                    f"cannot capture the model: axis {axis} of input {node.name!r} is declared "
                    "dynamic, but the model specialized it to the example's size, 1; use a larger "
                    "example, or leave that axis out of dynamic_shapes"
                )


def _fixes_at_one(fact: Any, size: Any) -> bool:
    if not isinstance(fact, sympy.Eq) or not size.is_Symbol or fact.free_symbols != {size}:
        return False
    polynomial = (fact.lhs - fact.rhs).as_poly(size)
    return polynomial is not None and polynomial.degree() == 1 and polynomial.eval(1) == 0


def _hint(dim: Any) -> Any:
    if not isinstance(dim, Dim):
        return dim
    return Dim.DYNAMIC(min=dim.min, max=dim.max if isinstance(dim.max, int) else None)


def _check_examples(found: list[tuple[Any, Axes]]) -> None:
    sizes: dict[str, int] = {}
    for tensor, axes in found:
        for axis, dim in axes.items():
            if not isinstance(dim, Dim):
                continue
            name = dim.__name__
            size = tensor.shape[axis]
            if sizes.setdefault(name, size) != size:
                raise ValueError(f"the examples give {name} two sizes, {sizes[name]} and {size}")
            if not dim.min <= size <= dim.max:
                raise ValueError(
                    f"the example gives {name} the size {size}, outside its range "
                    f"[{dim.min}, {dim.max}]; use an example within it"
                )
