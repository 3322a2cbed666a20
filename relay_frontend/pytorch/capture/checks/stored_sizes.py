"""The inputs for which a model would find its stored sizes to be up to date."""

import bisect
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from relay_frontend.pytorch.internals import pytree

_SIZES = range(1, 2**31)

Equation = tuple[Any, int]  # a formula in the inputs' sizes, and the number stored for it


def inputs_giving(
    equations: list[Equation], program: ExportedProgram, examples: Any
) -> Iterator[Any]:
    """`examples` at sizes that solve `equations`, which are in the symbols of `program`.

    Several sizes may round to one, and the model may take only the largest or the smallest.
    """
    specs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    traced = [node.meta.get("val") for node, spec in specs if spec.kind == InputKind.USER_INPUT]
    leaves, tree = pytree.tree_flatten(examples)
    shapes = {
        place: [sympy.sympify(size) for size in value.shape]
        for place, value in enumerate(traced)
        if isinstance(value, torch.Tensor)
    }
    own = {
        symbol: size
        for place, shape in shapes.items()
        for symbol, size in zip(shape, leaves[place].shape)
        if symbol.is_Symbol
    }
    if any(formula.free_symbols - own.keys() for formula, _ in equations):  # sizes from data
        return
    for sizes in own, *(own | _solved(equations, is_largest) for is_largest in (True, False)):
        if all(formula.subs(sizes) == stored for formula, stored in equations):
            for place, shape in shapes.items():
                leaves[place] = leaves[place].new_empty([int(size.subs(sizes)) for size in shape])
            yield pytree.tree_unflatten(leaves, tree)


def _solved(equations: list[Equation], is_largest: bool) -> dict[Any, int]:
    """A guess, which takes each formula to grow with its sizes."""
    sizes: dict[Any, int] = {}
    for formula, stored in sorted(equations, key=lambda pair: len(pair[0].free_symbols)):
        if unknown := sorted(formula.free_symbols - sizes.keys(), key=str):
            sizes |= dict.fromkeys(unknown[1:], 1)
            sizes[unknown[0]] = _root(formula.subs(sizes), unknown[0], stored, is_largest)
    return sizes


def _root(formula: Any, symbol: Any, stored: int, is_largest: bool) -> int:
    search = bisect.bisect_right if is_largest else bisect.bisect_left
    place = search(_SIZES, stored, key=lambda size: int(formula.subs(symbol, size)))
    return _SIZES.start + place - is_largest
