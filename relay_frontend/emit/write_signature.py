"""The signature that a saved model carries: its tensors, and what it requires of their sizes."""

import dataclasses
import itertools

import tvm

from relay_frontend.graph.ir import Graph, Value
from relay_frontend.graph.size_text import size_text
from relay_frontend.runtime.signature import Condition, Signature, TensorInfo
from schedules.kernel.access import uses


def signature_of(mod: tvm.IRModule, graph: Graph) -> Signature:
    """The declared signature, with what the operators require of the sizes."""
    signature = _declared(mod, graph)
    found = graph.found_sizes
    early: dict[str, str] = {}  # each condition's message
    late: dict[str, str] = {}  # of those that must wait for a size that data decides
    for condition, message in graph.requires:
        if text := size_text(condition):  # else the kernel's own check raises
            (late if uses(condition, found) else early).setdefault(text, str(message))
    return dataclasses.replace(
        signature,
        conditions=(*signature.conditions, *itertools.starmap(Condition, early.items())),
        found_sizes=tuple(name.name for name in found),
        late_conditions=(*signature.late_conditions, *itertools.starmap(Condition, late.items())),
    )


def _declared(mod: tvm.IRModule, graph: Graph) -> Signature:
    """The importer's signature, or a flat one."""
    notes = mod["main"].attrs
    inputs = [_info(value.name, value) for value in graph.inputs]
    if not (notes and "signature" in notes):
        outputs = [_info(f"output_{i}", value) for i, value in enumerate(graph.outputs)]
        return Signature.flat(inputs, outputs)
    signature = Signature.from_json(str(notes["signature"]))
    unbound = inputs[len(signature.inputs) :]  # weights that `params` left out
    if not unbound:
        return signature
    flat = Signature.flat([*signature.inputs, *unbound], signature.outputs)
    return dataclasses.replace(signature, inputs=flat.inputs, input_structure=flat.input_structure)


def _info(name: str, value: Value) -> TensorInfo:
    shape = (size if isinstance(size, int) else size_text(size) or "?" for size in value.shape)
    return TensorInfo(name, tuple(shape), value.dtype)
