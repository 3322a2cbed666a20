"""Whether a graph captured for any size also holds for a size of 0.

Export takes a symbolic size to be positive, so `if boxes.numel() == 0:` leaves no guard behind, and
`max(n, 1)` becomes `n`. Only a second trace, on empty tensors, shows either.
"""

import itertools
import traceback
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from relay_frontend.pytorch.capture.checks.fingerprints import Fingerprints, Print, shape_at
from relay_frontend.pytorch.capture.exporting import export, needs_data
from relay_frontend.pytorch.capture.size_guards import shape_env_of
from relay_frontend.pytorch.internals import example_sizes, pytree

Zeros = frozenset[sympy.Symbol]

_MOST_COMBINED = 4  # each combination of sizes takes a trace


def sizes_with_a_path_for_zero(module: torch.nn.Module, program: ExportedProgram) -> list[Zeros]:
    """The sets of input symbols at whose being 0 together `module` computes something else."""
    nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    inputs = [node.meta.get("val") for node, spec in nodes if spec.kind == InputKind.USER_INPUT]
    sizes = (sympy.sympify(size) for x in inputs for size in getattr(x, "shape", ()))
    symbols = sorted({symbol for size in sizes for symbol in size.free_symbols}, key=str)
    shape_env = shape_env_of(program)
    example = {symbol: example_sizes(shape_env)[symbol] for symbol in symbols}
    found: list[Zeros] = []

    def still_computes(*zeros: sympy.Symbol) -> bool:
        """Whether the graph is right there, and has a result that is not empty."""
        values = example | dict.fromkeys(zeros, sympy.S.Zero)
        try:
            empty = _export_at(module, program, inputs, values)
        except Exception as error:  # the user's code runs here, and may raise anything
            if not _is_an_operators(error):
                found.append(frozenset(zeros))
            return False
        fingerprints = Fingerprints()
        labels = range(len(inputs))
        results = fingerprints.of_results(program, labels, values)
        is_alike = empty.call_spec.out_spec == program.call_spec.out_spec
        if not is_alike or results != fingerprints.of_results(empty, labels, {}):
            found.append(frozenset(zeros))
            return False
        return any(not isinstance(x, Print) or x.elements is not None for x in results)

    free = [s for s in symbols if shape_env.var_to_range[s].lower <= 0 and still_computes(s)]
    counts = range(2, len(free) + 1) if len(free) <= _MOST_COMBINED else [len(free)]
    for zeros in (zeros for count in counts for zeros in itertools.combinations(free, count)):
        if not any(known <= set(zeros) for known in found):
            still_computes(*zeros)
    return found


def _export_at(
    module: torch.nn.Module, program: ExportedProgram, inputs: list[Any], values: dict[Any, Any]
) -> ExportedProgram:
    leaves = pytree.tree_map_only(
        torch.Tensor,
        lambda x: torch.empty(shape_at(x, values), dtype=x.dtype, device=x.device),  # type: ignore[arg-type]
        inputs,
    )
    return export(module, *pytree.tree_unflatten(leaves, program.call_spec.in_spec)).program


def _is_an_operators(error: Exception) -> bool:
    """An operator has no answer at this size, and ours states what it needs in better words."""
    frames = (frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__))
    return "__torch_function__" in frames and not needs_data(error)
