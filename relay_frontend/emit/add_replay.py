"""Beside a static `main` for a GPU, `with_graphs`: the same kernels, most of them as CUDA graphs.

Kernels that touch an input or an output stay outside, since those move from call to call. Each run
of the others becomes a function, which the host captures. `main` stays too, because a profile must
see each launch.
"""

import itertools
from collections.abc import Collection, Sequence

import tvm
from tvm import relax

_LEAST_KERNELS = 2  # in a graph: launching one costs as much as launching a kernel
_ANYTHING = relax.AnyType()


def replaying_functions(
    main: relax.Function, kernels: Collection[str]
) -> dict[str, relax.Function]:
    """`with_graphs`, and a `graph0`, `graph1` and so on for the calls that it makes of `launch`."""
    *inputs, weights, reserve, allocate, _note_sizes, _read_sizes = main.params
    bindings = [binding for block in main.body.blocks for binding in block.bindings]
    moving = {*inputs, allocate}
    for binding in bindings:
        if not moving.isdisjoint(relax.analysis.free_vars(binding.value)):
            moving.add(binding.var)

    launch = relax.Var("launch", _ANYTHING)
    steps: list[relax.VarBinding] = []
    graphs: dict[str, relax.Function] = {}
    calls = [binding for binding in bindings if _callee(binding.value) in kernels]
    for moves, group in itertools.groupby(calls, lambda binding: binding.var in moving):
        run = list(group)
        if moves or len(run) < _LEAST_KERNELS:
            steps += run
            continue
        steps.append(_launching(launch, len(graphs)))
        graphs[f"graph{len(graphs)}"] = _function(
            [weights, reserve], run, relax.Tuple([]), bindings
        )
    parameters = [*inputs, weights, reserve, allocate, launch]
    functions = {"with_graphs": _function(parameters, steps, main.body.body, bindings), **graphs}
    return {name: each.with_attr("global_symbol", name) for name, each in functions.items()}


def _callee(value: tvm.ir.Expr) -> str | None:
    is_named = isinstance(value, relax.Call) and isinstance(value.op, relax.ExternFunc)
    return str(value.op.global_symbol) if is_named else None


def _launching(launch: relax.Var, number: int) -> relax.VarBinding:
    arguments = [launch, tvm.tirx.IntImm("int64", number)]
    call = relax.op.call_builtin_with_ctx("vm.builtin.invoke_closure", arguments, ty_args=_ANYTHING)
    return relax.VarBinding(relax.Var("launched", _ANYTHING), call)


def _function(
    parameters: Sequence[relax.Var],
    steps: Sequence[relax.VarBinding],
    result: tvm.ir.Expr,
    bindings: Sequence[relax.VarBinding],
) -> relax.Function:
    """`steps`, each after those of `bindings` that make its arguments."""
    unwritten = {binding.var: binding for binding in bindings}
    body: list[relax.VarBinding] = []

    def write_arguments(value: tvm.ir.Expr) -> None:
        for var in relax.analysis.free_vars(value):
            if (binding := unwritten.pop(var, None)) is not None:
                write_arguments(binding.value)
                body.append(binding)

    for step in steps:
        write_arguments(step.value)
        body.append(step)
    write_arguments(result)
    function = relax.Function(
        parameters, relax.SeqExpr([relax.BindingBlock(body)], result), _ANYTHING
    )
    function = relax.BlockBuilder().normalize(function.with_attr("relax.force_pure", True))
    return relax.utils.copy_with_new_vars(function)
