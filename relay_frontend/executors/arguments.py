"""Relay's module, target and weights, whose order differed from ours."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import tvm
from tvm import relax
from tvm.target import Target

from schedules.targets import TargetLike, with_host

P = ParamSpec("P")
T = TypeVar("T")

_BY_POSITION = 3  # mod, target, params


def checking_order(function: Callable[P, T]) -> Callable[P, T]:
    """For a function of `(mod, target, params)`. Relay called the first `ir_mod` too."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> T:
        if "ir_mod" in kwargs and "mod" not in kwargs:
            kwargs["mod"] = kwargs.pop("ir_mod")
        target, params = (*args[1:], None, None)[:2]
        is_swapped = _is_weights(target) or (len(args) > 1 and "target" in kwargs)
        has_host = isinstance(params, str | Target) or (len(args) > 2 and "params" in kwargs)
        if is_swapped or has_host or len(args) > _BY_POSITION:
            raise TypeError(
                f"{function.__name__} takes (mod, target, params) in that order, which is not "
                "Relay's: pass target= and params= by name, as well as target_host= and the rest"
            )
        return function(*args, **kwargs)

    return checked


def module_of(mod: tvm.IRModule | relax.Function) -> tvm.IRModule:
    """Relay took a function for its module too."""
    if not isinstance(mod, relax.Function):
        return mod
    if len(relax.analysis.all_global_vars(mod)):
        raise ValueError("this function calls others of its module, so pass the whole module")
    return tvm.IRModule({"main": mod})


def target_of(target: TargetLike | None, host: TargetLike | None) -> TargetLike:
    """None is the target of the enclosing `with`. A dict may give one target for a device."""
    if target is None:
        target = Target.current(allow_none=True) or "llvm"
    if isinstance(target, Mapping) and target.keys() <= {"cpu", "cuda", "gpu"}:
        if len(target) != 1:
            raise ValueError(f"a model is built for one device, not for {list(target)}")
        (target,) = target.values()
    return target if host is None else with_host(target, host)


def _is_weights(value: Any) -> bool:
    return isinstance(value, Mapping) and all(hasattr(item, "shape") for item in value.values())
