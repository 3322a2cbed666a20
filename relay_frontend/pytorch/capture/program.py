"""Anything that PyTorch can run, as an exported program that changes nothing in place."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.pytorch.capture.checks.aliasing import aliasing_conditions
from relay_frontend.pytorch.capture.checks.empty_inputs import sizes_with_a_path_for_zero
from relay_frontend.pytorch.capture.checks.size_keys import missing_caches
from relay_frontend.pytorch.capture.checks.state import refuse_state
from relay_frontend.pytorch.capture.dims import Axes, as_hints, declared_axes, refuse_fixed_sizes
from relay_frontend.pytorch.capture.exporting import Trace, export, gist
from relay_frontend.pytorch.capture.mutation import functionalize
from relay_frontend.pytorch.capture.records import has_records, shapes_with_records, with_records
from relay_frontend.pytorch.capture.size_guards import any_size, any_value
from relay_frontend.pytorch.capture.strided_reads import (
    assumed_layouts,
    reads_strides,
    refuse_other_layouts,
    with_explicit_strides,
)
from relay_frontend.pytorch.capture.torchscript import Script, replay, traced_if_quantized
from relay_frontend.pytorch.dtypes import dtype_name
from relay_frontend.pytorch.internals import (
    GuardOnDataDependentSymNode,
    UnsupportedOperatorException,
    children_of,
    pytree,
    saved_guards,
)
from relay_frontend.pytorch.nodes import layer_of, named_arguments, operator_name
from relay_frontend.runtime import arrays
from relay_frontend.runtime.structure import Tree


@dataclass(frozen=True)
class Capture:
    program: ExportedProgram
    parameters: list[str]
    """The names of the model's positional parameters."""
    declared: list[Axes] | None
    """The dynamic axes of each input leaf, or None if the user exported the program."""
    nonzero: frozenset[Any] = frozenset()
    """Export's symbols for the sizes at whose being 0 the model takes another path."""
    conditions: dict[Any, str] = field(default_factory=dict)
    """What else must hold of the sizes, in `any_value`'s symbols, and why."""
    saved_guards: Sequence[str] = ()
    """Those of a program that the user exported, as Python text: a file keeps no other form."""
    layouts: dict[int, Tree] = field(default_factory=dict)
    """How an input leaf must lie in memory, by its place, where `as_strided` counts on that."""


def capture(
    module: Any,
    example_args: Any = None,
    example_kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Capture:
    """Capture an `nn.Module`, a function, TorchScript or an `ExportedProgram`, leaving it as is."""
    if isinstance(module, ExportedProgram):
        if dynamic_shapes:
            raise ValueError(
                "an ExportedProgram's shapes were fixed when it was exported; "
                "pass dynamic_shapes to torch.export.export instead"
            )
        captured = _of_program(module, positional_parameters(module), None)
        return replace(captured, saved_guards=saved_guards(module))
    args, kwargs = examples(example_args, example_kwargs)
    module = _as_module(traced_if_quantized(module, args, kwargs))
    dynamic_shapes = _shapes_for(module, args, kwargs, dynamic_shapes)
    with missing_caches(_export, module, args, kwargs, dynamic_shapes) as (trace, declared):
        captured = _of_program(trace.program, positional_parameters(module), declared)
        if trace.changes:
            refuse_state(module, args, kwargs, list(map(str, trace.changes)))
        if reads_strides(trace.program):
            refuse_other_layouts(module, captured.program, args, kwargs)
        zeros = sizes_with_a_path_for_zero(module, trace.program)
    not_all_zero = {
        any_value(sum(sizes)) > 0: "the model takes another path when these sizes are all 0"
        for sizes in zeros
        if len(sizes) > 1
    }
    return replace(
        captured,
        nonzero=frozenset().union(*(sizes for sizes in zeros if len(sizes) == 1)),
        conditions=captured.conditions | not_all_zero,
    )


def _of_program(
    program: ExportedProgram, parameters: list[str], declared: list[Axes] | None
) -> Capture:
    _check_inference_mode(program)
    conditions = aliasing_conditions(program)
    layouts = assumed_layouts(program)
    program = with_explicit_strides(program) if reads_strides(program) else program
    functional = functionalize(program)
    return Capture(functional, parameters, declared, conditions=conditions, layouts=layouts)


def positional_parameters(model: Any) -> list[str]:
    """The names that the model's positional arguments stand for."""
    if isinstance(model, ExportedProgram):
        call = model.module_call_graph[0].signature
        return list(call.forward_arg_names or []) if call else []
    parameters = inspect.signature(_as_module(model).forward).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def examples(args: Any, kwargs: dict[str, Any] | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The example inputs, with NumPy arrays as tensors and plain dataclasses as records."""
    if args is None and kwargs:
        args = ()
    if not isinstance(args, tuple | list):
        raise TypeError(
            f"example_args must be a tuple of the model's arguments, such as (x,), "
            f"not {type(args).__name__}"
        )
    given = with_records((tuple(args), dict(kwargs or {})))
    converted: tuple[tuple[Any, ...], dict[str, Any]] = pytree.tree_map_only(
        np.ndarray, lambda array: arrays.to_torch(array.copy()), given
    )
    return converted


def _shapes_for(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> Any:
    """`dynamic_shapes`, nested as the examples are with their dataclasses as records."""
    try:
        bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"the examples do not fit the model's arguments: {error}") from error
    if has_records(bound) and isinstance(dynamic_shapes, dict | tuple | list) and dynamic_shapes:
        given = bound if isinstance(dynamic_shapes, dict) else list(bound.values())
        return shapes_with_records(dynamic_shapes, given)
    return dynamic_shapes


def _export(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> tuple[Trace, list[Axes]]:
    # Export would take strides, and one tensor passed twice, as facts about every later call.
    fresh_args, fresh_kwargs = pytree.tree_map_only(torch.Tensor, _fresh, (args, kwargs))
    try:
        declared = declared_axes(module.forward, args, kwargs, dynamic_shapes)
        hints = as_hints(pytree.tree_leaves((fresh_args, fresh_kwargs)), declared)
        with any_size():
            trace = export(module, fresh_args, fresh_kwargs, hints if len(hints) else None)
    except GuardOnDataDependentSymNode as error:
        raise ValueError(
            "cannot capture the model: its control flow depends on a tensor's values, and only "
            f"shapes are known when compiling; use torch.where instead ({gist(error)})"
        ) from error
    except UnsupportedOperatorException as error:
        name = operator_name(error.func).replace(".", "::")
        raise ValueError(
            f"cannot capture the model: the operator {name} has no fake kernel, which gives its "
            f"result's shape and dtype; add one with torch.library.register_fake({name!r})"
        ) from error
    except UnsupportedOperatorError:
        raise
    except Exception as error:  # the user's code runs here, and may raise anything
        reason = gist(error)
        if "unhashable" in reason and "SymInt" in reason:
            reason += " (a dynamic size cannot be the key of a dict or a cache)"
        if dynamic_shapes and (symbols := re.findall(r"\bs\d+\b", reason)):
            reason += f" ({symbols[-1]} is a dynamic size; one that a weight decides must be fixed)"
        raise ValueError(f"cannot capture the model: {reason}") from error
    refuse_fixed_sizes(trace.program, declared)
    return trace, declared


def _fresh(tensor: torch.Tensor) -> torch.Tensor:
    dtype_name(tensor.dtype, f"the example of shape {tuple(tensor.shape)}")
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _as_module(model: Any) -> torch.nn.Module:
    if isinstance(model, Script):
        return replay(model)
    if any(kind.__module__ == "ultralytics.engine.model" for kind in type(model).__mro__):
        raise TypeError(
            f"calling a {type(model).__name__} runs ultralytics' predictor; give its .model.eval() "
            "for the network alone, or run topi-ext compile ultralytics:FILE for a whole detector"
        )
    if isinstance(model, torch.nn.Module):
        return model
    if not callable(model) or isinstance(model, type):
        raise TypeError(
            "expected an nn.Module, a function, an ExportedProgram or a TorchScript module, "
            f"not {model!r:.80}"
        )
    return _Function(model)


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        # Export then treats their weights as weights, and knows their layers' names.
        for name, module in _modules_used_by(function).items():
            children_of(self)[name] = module

        def forward(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        is_builtin = inspect.isbuiltin(function) or inspect.ismethoddescriptor(function)
        # Export names the inputs after the signature, which a builtin does not have.
        self.forward = forward if is_builtin else functools.wraps(function)(forward)


def _modules_used_by(function: Callable[..., Any]) -> dict[str, torch.nn.Module]:
    used = {"self": getattr(function, "__self__", None)}
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        used = {**variables.globals, **variables.nonlocals}
    return {
        name: value
        for name, value in used.items()
        if isinstance(value, torch.nn.Module) and not isinstance(value, Script)
    }


def _check_inference_mode(program: ExportedProgram) -> None:
    training = []
    for node in program.graph.nodes:
        name = operator_name(node.target)
        if node.op != "call_function" or not name.startswith("aten."):
            continue
        options = named_arguments(node)
        # Its functional form returns the new statistics, which only a buffer's update makes state.
        updates = "functional" not in name or program.graph_signature.buffers_to_mutate
        if (
            "batch_norm" in name
            and updates
            and options.get("training")
            and options.get("running_mean")
        ):
            training.append(f"batch norm in {layer_of(node) or 'forward'}")
        elif "dropout" in name and options.get("train") and options.get("p"):
            training.append(f"dropout in {layer_of(node) or 'forward'}")
    if training:
        others = f" (and {len(training) - 1} more)" if len(training) > 1 else ""
        raise ValueError(f"the {training[0]}{others} is in training mode; call .eval() first")
