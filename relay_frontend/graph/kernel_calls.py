"""A group of operators as the call of one workload."""

from collections.abc import Mapping, Sequence
from typing import Any

import tvm_ffi
from tvm.ir import Expr

from relay_frontend.graph.ir import KernelCall, Node
from schedules.kernel.estimate import value_at
from schedules.planning.workload import Operand, Step, Symbol, Workload
from topi_ext.language.expressions import dtype_of


def kernel_call(nodes: Sequence[Node], layer: str, example: Mapping[str, int]) -> KernelCall:
    made = [value for node in nodes for value in node.outputs]
    inputs = list(dict.fromkeys(v for node in nodes for v in node.inputs if v not in made))
    numbers = {value: number for number, value in enumerate([*inputs, *made])}
    symbols: dict[tvm_ffi.StructuralKey, tuple[Symbol, Expr]] = {}

    def plain(value: Any) -> Any:
        """Each formula of sizes becomes a fresh symbol, so that like kernels are identical."""
        if isinstance(value, Expr):
            fresh = Symbol(f"s{len(symbols)}", dtype_of(value)), value
            return symbols.setdefault(tvm_ffi.StructuralKey(value), fresh)[0]
        return tuple(map(plain, value)) if isinstance(value, tuple | list) else value

    operands = tuple(Operand(plain(v.shape), v.dtype, v.is_constant) for v in inputs)
    in_shapes = len(symbols)
    steps = tuple(
        Step(
            node.operator.name,
            tuple(numbers[value] for value in node.inputs),
            {name: plain(value) for name, value in node.options.items()},
            node.operator.compute,
        )
        for node in nodes
    )
    scalars = tuple(symbol for symbol, _ in symbols.values())[in_shapes:]
    sizes = {symbol.name: value for symbol, value in symbols.values()}
    integers = {s.name: value_at(e, example) for s, e in symbols.values() if s.dtype == "int64"}
    workload = Workload(operands, steps, scalars, {s: n for s, n in integers.items() if n})
    return KernelCall(workload, inputs, sizes, nodes[-1].outputs, layer)
