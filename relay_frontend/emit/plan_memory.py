"""Values between kernels share a few slots of memory that the model keeps.

TVM's own planner shares memory only between sizes that it can prove equal, so with symbolic sizes
each call would take its memory from the system again, and fault in every page.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tvm.ir import Var

from relay_frontend.graph.ir import KernelCall, Node, Value
from relay_frontend.op.kinds import Kind
from schedules.kernel.code import nodes_in
from schedules.kernel.estimate import number_at
from topi_ext.language.sizes import Size, as_index, volume

_TYPICAL_SIZE = 256  # of a symbol: it only decides which values share a slot
# A value in a slot far too large would keep it from one that needs it. And threads share each value
# out evenly, so where sizes differ, one writes lines that another has cached.
_MOST_WASTE = 3


@dataclass(eq=False)
class _Slot:
    number: int
    size: int  # typical bytes
    busy_until: int = -1  # the position of the last node that uses it


def plan_memory(
    nodes: Sequence[Node | KernelCall], outputs: Sequence[Value], overwrites: bool = True
) -> dict[Value, int]:
    """The slot of each kernel's result that is not the caller's.

    Unless it `overwrites`, no result takes the memory of its own kernel's operand.
    """
    owners = overlaid(nodes)
    last_use: dict[Value, int] = {}
    for time, node in enumerate(nodes):
        if isinstance(node, Node) and node.kind is Kind.VIEW:
            owners[node.outputs[0]] = owners.get(node.inputs[0], node.inputs[0])
        last_use |= {owners.get(value, value): time for value in (*node.inputs, *node.outputs)}
    returned = {owners.get(value, value) for value in outputs}
    slots: list[_Slot] = []
    homes: dict[Value, _Slot] = {}
    for time, node in enumerate(nodes):
        if not isinstance(node, KernelCall):
            continue
        for made in node.outputs:
            if (value := owners.get(made, made)) in returned or value in homes:
                continue
            size = _typical(bytes_of(value))
            dying = [v for v in _overwritable(node, owners) if v in homes and last_use[v] == time]
            in_place = [homes[v] for v in dying] if overwrites and made is value else []
            slot = _best(in_place or _free(slots, time, size), size)
            if slot is None:
                slot = _Slot(len(slots), size)
                slots.append(slot)
            slot.size = max(slot.size, size)
            slot.busy_until = last_use[value]
            homes[value] = slot
    return {value: slot.number for value, slot in homes.items()}


def _free(slots: Sequence[_Slot], time: int, size: int) -> list[_Slot]:
    least, most = size // _MOST_WASTE, size * _MOST_WASTE
    return [slot for slot in slots if slot.busy_until < time and least <= slot.size <= most]


def _best(slots: Sequence[_Slot], size: int) -> _Slot | None:
    """The slot that need not grow, and was used last, is the likeliest to be cached."""
    return min(slots, key=lambda slot: (max(size - slot.size, 0), -slot.busy_until), default=None)


def _overwritable(call: KernelCall, owners: Mapping[Value, Value]) -> list[Value]:
    """What the result may overwrite, less what the kernel also reads through a view."""
    assert call.plan is not None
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
