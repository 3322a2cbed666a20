"""Calling a declaration with its tensors in a list, and its options by name."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te

from schedules.records.spelling import Options

signature_of = functools.cache(inspect.signature)


def arguments_for(
    compute: Callable[..., Any], tensors: Sequence[te.Tensor], options: Options
) -> tuple[list[Any], dict[str, Any]]:
    """The tensors fill, in order, the parameters that no option names."""
    remaining = iter(tensors)
    keywords = dict(options)
    args: list[Any] = []
    for name, parameter in signature_of(compute).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            args += remaining
        elif parameter.kind is parameter.KEYWORD_ONLY and name not in keywords:
            keywords[name] = next(remaining)
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            args.append(keywords.pop(name) if name in keywords else next(remaining))
    return args, keywords


def apply(
    compute: Callable[..., Any], tensors: Sequence[te.Tensor], options: Options
) -> list[te.Tensor]:
    args, keywords = arguments_for(compute, tensors, options)
    result = compute(*args, **keywords)
    results = list(result) if isinstance(result, Sequence) else [result]
    if not results or not all(isinstance(tensor, te.Tensor) for tensor in results):
        raise TypeError(f"a declaration must return te.Tensors, but {compute!r} gave {result!r}")
    return results
