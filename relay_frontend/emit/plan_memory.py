"""On a CPU, values between kernels share a few slots of memory that the model keeps.

TVM's own planner shares memory only between sizes that it can prove equal, so with symbolic sizes
each call would take its memory from the system again, and fault in every page.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from tvm.ir import Var

from relay_frontend.graph.ir import KernelCall, Node, Value
from relay_frontend.op.kinds import Kind
from schedules.kernel.code import nodes_in
from schedules.kernel.estimate import number_at
from topi_ext.language.sizes import Size, as_index, volume

_TYPICAL_SIZE = 256
_MOST_WASTE = 8  # a value in a slot far too large would keep it from one that needs it


def plan_memory(nodes: Sequence[Node | KernelCall], outputs: Sequence[Value]) -> dict[Value, int]:
    """The slot of each kernel's result that is not the caller's."""
    owners = overlaid(nodes)
    last_use: dict[Value, int] = {}
    for time, node in enumerate(nodes):
        if isinstance(node, Node) and node.kind is Kind.VIEW:
            owners[node.outputs[0]] = owners.get(node.inputs[0], node.inputs[0])
        last_use |= {owners.get(value, value): time for value in (*node.inputs, *node.outputs)}
    returned = {owners.get(value, value) for value in outputs}
    slots, sizes, busy_until = dict[Value, int](), list[int](), list[int]()
    for time, node in enumerate(nodes):
        for made in node.outputs if isinstance(node, KernelCall) else ():
            if (value := owners.get(made, made)) in returned or value in slots:
                continue
            size = _typical(bytes_of(value))
            free = [
                slot
                for slot, until in enumerate(busy_until)
                if until < time and size // _MOST_WASTE <= sizes[slot] <= size * _MOST_WASTE
            ]
            taken = (v for v in _overwritable(node, owners) if v in slots and last_use[v] == time)
            free = [slots[v] for v in taken if made is value] or free
            if not free:
                free, sizes, busy_until = [len(sizes)], [*sizes, size], [*busy_until, -1]
            # The slot that need not grow, and was used last, is the likeliest to be cached.
            slot = slots[value] = min(free, key=lambda s: (max(size - sizes[s], 0), -busy_until[s]))
            sizes[slot], busy_until[slot] = max(sizes[slot], size), last_use[value]
    return slots


def _overwritable(call: Node | KernelCall, owners: Mapping[Value, Value]) -> list[Value]:
    """What the result may overwrite, less what the kernel also reads through a view."""
    assert isinstance(call, KernelCall) and call.plan is not None
    read = [owners.get(value, value) for value in call.inputs]
    return [read[i] for i in call.plan.overwritable if read.count(read[i]) == 1]


def overlaid(nodes: Sequence[Node | KernelCall]) -> dict[Value, Value]:
    """For each result that is only a part of another's memory, that other."""
    overlays = (node for node in nodes if isinstance(node, Node) and node.kind is Kind.OVERLAY)
    return {part: node.outputs[0] for node in overlays for part in node.inputs}


def bytes_of(value: Value) -> Size:
    return volume([*value.shape, np.dtype(value.dtype).itemsize])


def _typical(size: Size) -> int:
    values = {var.name: _TYPICAL_SIZE for var in nodes_in(as_index(size), Var)}
    typical = number_at(size, values)
    return typical if isinstance(typical, int) else _TYPICAL_SIZE**2
