"""What `create_executor` returns."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import tvm
from tvm import relax

from relay_frontend.executors.arguments import module_of
from relay_frontend.executors.tensors import bound_inputs, result_of
from relay_frontend.expr.analysis import free_vars
from relay_frontend.expr.function import Function
from relay_frontend.runtime.model import Model, placed, runner_of

Build = Callable[[tvm.IRModule, Mapping[str, Any]], Model]


class Evaluator:
    def __init__(
        self, mod: tvm.IRModule | None, device: Any, params: Mapping[str, Any], build: Build
    ) -> None:
        self.mod = mod
        self.device = device
        self._params = params
        self._build = build

    def evaluate(self, expr: Any = None, binds: Mapping[relax.Var, Any] | None = None) -> Any:
        """A function, by default the module's `main`, as a callable; any other's value.

        `binds` has the values of an expression's variables.
        """
        if expr is None or isinstance(expr, tvm.ir.GlobalVar | relax.Function):
            if binds:
                raise ValueError("binds is for an expression: call a function with its arguments")
            return self._compiled(self._module_for(expr), self._params)
        values = {**self._params, **{var.name: value for var, value in (binds or {}).items()}}
        variables = free_vars(expr)
        if unbound := [var.name for var in variables if var.name not in values]:
            raise ValueError(f"{unbound} have no values: give binds, or evaluate a relay.Function")
        run = self._compiled(module_of(Function(variables, expr)), {})
        return run(*(values[var.name] for var in variables))

    def _module_for(self, function: Any) -> tvm.IRModule:
        if isinstance(function, relax.Function):
            return module_of(function)
        if self.mod is None:
            raise ValueError("there is nothing to evaluate: give a function here, or mod= before")
        if function is None or function.name_hint == "main":
            return module_of(self.mod)
        return module_of(self.mod[function])

    def _compiled(self, mod: tvm.IRModule, params: Mapping[str, Any]) -> Callable[..., Any]:
        model = self._build(mod, params)
        if self.device is not None:
            model = placed(model, self.device)
        return functools.partial(_call, model)


def _call(model: Model, /, *args: Any, **kwargs: Any) -> Any:
    return result_of(model, runner_of(model).run(bound_inputs(model, args, kwargs)))
