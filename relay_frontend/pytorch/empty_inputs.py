"""Whether a graph captured for any size also holds for a size of 0.

Export takes a symbolic size to be positive, so `if boxes.numel() == 0:` leaves no guard behind.
Only a second trace, on empty tensors, shows such a branch.
"""

from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from .exporting import export
from .internals import OpOverload, example_sizes, pytree
from .sizes import shape_env_of


def sizes_with_a_path_for_zero(module: torch.nn.Module, program: ExportedProgram) -> frozenset[Any]:
    """The symbols of `program`'s inputs at whose being 0 `module` computes something else."""
    nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    inputs = [node.meta.get("val") for node, spec in nodes if spec.kind == InputKind.USER_INPUT]
    symbols = {s for x in inputs for size in _sizes(x) for s in size.free_symbols}
    shape_env, found = shape_env_of(program), set()
    for symbol in symbols:
        if shape_env.var_to_range[symbol].lower > 0:
            continue
        values = {other: example_sizes(shape_env)[other] for other in symbols} | {symbol: 0}
        leaves = [
            torch.empty(_shape(x, values), dtype=x.dtype) if isinstance(x, torch.Tensor) else x
            for x in inputs
        ]
        args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        try:
            empty = export(module, args, kwargs)
        except Exception:  # PyTorch has no answer at this size for ours to differ from
            continue
        ours, theirs = _results(program, values), _results(empty, {})
        is_all_empty = all(0 in shape for shape, _ in theirs)
        if not _agree(ours, theirs) or not (is_all_empty or _work(empty) == _work(program)):
            found.add(symbol)
    return frozenset(found)


def _agree(ours: list[tuple[list[Any], Any]], theirs: list[tuple[list[Any], Any]]) -> bool:
    """None is a size that data decides."""
    kinds = [[(len(shape), dtype) for shape, dtype in side] for side in (ours, theirs)]
    pairs = (pair for (a, _), (b, _) in zip(ours, theirs) for pair in zip(a, b))
    return kinds[0] == kinds[1] and all(a is None or a == b for a, b in pairs)


def _sizes(value: Any) -> list[sympy.Expr]:
    return [sympy.sympify(size) for size in getattr(value, "shape", ())]


def _shape(value: Any, values: dict[Any, Any]) -> list[Any]:
    sizes = (size.subs(values) for size in _sizes(value))
    return [max(int(size), 0) if size.is_Integer else None for size in sizes]


def _results(program: ExportedProgram, values: dict[Any, Any]) -> list[tuple[list[Any], Any]]:
    results = [getattr(leaf, "meta", {}).get("val") for leaf in program.graph.output_node().args[0]]
    return [(_shape(x, values), x.dtype) for x in results if isinstance(x, torch.Tensor)]


def _work(program: ExportedProgram) -> list[Any]:
    """The operators that compute. Views come and go with the sizes that a trace can see."""
    return [
        node.target
        for node in program.graph.nodes
        if isinstance(node.target, OpOverload)
        and isinstance(node.meta.get("val"), torch.Tensor | tuple | list)
        and not node.target.is_view
    ]
