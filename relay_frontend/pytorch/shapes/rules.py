"""The shape rules that users give for their own modules."""

import functools
from collections.abc import Callable
from typing import Any

from torch import nn

_RULES: dict[type, Callable[..., Any]] = {}


def register_output_shape(module_type: type, rule: Callable[..., Any]) -> None:
    """Let `rule(module, shape)` give the output shape of `module_type` and its subclasses.

    The rule takes the arguments of `forward`, with a shape in place of each tensor.
    """
    if not (isinstance(module_type, type) and issubclass(module_type, nn.Module)):
        raise TypeError(f"a shape rule is for a subclass of nn.Module, not for {module_type!r:.80}")
    if not callable(rule):
        raise TypeError(f"a shape rule is a function of (module, shape), not {rule!r:.80}")
    _RULES[module_type] = rule


def rule_of(model: Any) -> Callable[..., Any] | None:
    """The model's own method, or else the rule of its nearest class that has one."""
    # Not `hasattr`: a wrapper's `__getattr__` may answer for the module inside it.
    if hasattr(type(model), "output_shape_for") or "output_shape_for" in getattr(
        model, "__dict__", ()
    ):
        return model.output_shape_for
    rule = next((_RULES[cls] for cls in type(model).__mro__ if cls in _RULES), None)
    return None if rule is None else functools.partial(rule, model)
