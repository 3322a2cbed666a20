"""The table of a PyTorch model's layers, from a run with no data."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.nn.parameter import is_lazy
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.layer_table import Row, Summary
from relay_frontend.pytorch.capture.program import capture
from relay_frontend.pytorch.capture.records import with_records
from relay_frontend.pytorch.capture.recurrent import recurrent_flops
from relay_frontend.pytorch.importer.to_relax import import_program
from relay_frontend.pytorch.internals import DisableTorchFunction
from relay_frontend.pytorch.shapes.dry_run import DryRun, runnable
from relay_frontend.pytorch.shapes.nests import blanks, resized, shapes

# PyTorch counts attention only on GPUs.
_MORE_FORMULAS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: (
        lambda query, key, value, *_, **__: sdpa_flop_count(query, key, value)
    ),
    torch.ops.topi_ext.recurrent: recurrent_flops,
}


def summarize(
    module: Any,
    example_args: tuple[Any, ...],
    example_kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Summary:
    """Run `module` with no data, and import it without building any kernel."""
    args, kwargs = blanks(with_records((example_args, example_kwargs or {}), registered_too=True))
    model = runnable(module)
    try:  # a shape rule hides the layers and the work inside, so it is the last resort
        run = _Counting(model, use_rules=False)
        run.outputs(args, kwargs)
    except ValueError:
        run = _Counting(model, use_rules=True)
        run.outputs(args, kwargs)
    if isinstance(module, ExportedProgram):
        _restore_exported(run.rows, module)
    elif isinstance(module, torch.jit.ScriptModule):
        _restore_scripted([run.total, *run.rows], module)

    missing: dict[str, list[str]] = {}
    obstacle = None
    try:
        import_program(capture(module, example_args, example_kwargs, dynamic_shapes))
    except UnsupportedOperatorError as error:
        missing = error.operators
        obstacle = str(error)
    except (ValueError, TypeError) as error:
        obstacle = " ".join(str(error).split())
    given = [*map(str, shapes(args)), *(f"{key}={value}" for key, value in shapes(kwargs).items())]
    note = " (with an example for each size that is given at run time)" if dynamic_shapes else ""
    return Summary(", ".join(given) + note, run.rows, run.total, missing, obstacle)


class _Counting(DryRun):
    def __init__(self, model: Any, use_rules: bool) -> None:
        super().__init__(model, use_rules=use_rules)
        self.rows: list[Row] = []
        self.total = Row("", "")
        self._counter = FlopCounterMode(display=False, custom_mapping=_MORE_FORMULAS)

    def call_model(self, model: Any, args: Any, kwargs: Any) -> Any:
        with self._counter:
            return self._measure(self.total, self.layers, lambda: model(*args, **kwargs))

    def call_layer(self, name: str, layer: nn.Module, call: Callable[[], Any]) -> Any:
        if not name:
            return call()
        self.rows.append(row := Row(name, type(layer).__name__))
        return self._measure(row, [layer], call)

    def _measure(self, row: Row, layers: list[nn.Module], call: Callable[[], Any]) -> Any:
        before = self._counter.get_total_flops()
        result = call()
        flops = self._counter.get_total_flops() - before
        row.flops = flops if isinstance(flops, int) else None
        row.output = shapes(resized(_shown, blanks(result)))
        with DisableTorchFunction():
            row.parameters = _parameters(*layers)
        return result


class _Word(str):
    """Text that needs no quotes inside a shape."""

    __repr__ = str.__str__


def _shown(value: Any) -> Any:
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return _Word("?")  # it depends on the data
    return value if isinstance(value, int | float | None) else _Word(type(value).__name__)


def _parameters(*layers: nn.Module) -> int:
    """A weight that layers share counts once."""
    weights = {id(weight): weight for layer in layers for weight in layer.parameters()}
    return sum(weight.numel() for weight in weights.values() if not is_lazy(weight))


def _restore_exported(rows: list[Row], program: ExportedProgram) -> None:
    """An exported program's layers are all of one class, but its nodes remember the originals."""
    stacks = (node.meta.get("nn_module_stack", {}) for node in program.graph.nodes)
    kinds = {name: str(kind) for stack in stacks for name, kind in stack.values()}
    for row in rows:
        # Each later call of a layer is a module of its own, such as "relu@1".
        row.name = ".".join(part.partition("@")[0] for part in row.name.split("."))
        row.kind = kinds.get(row.name, row.kind).rpartition(".")[2]


def _restore_scripted(rows: list[Row], script: torch.jit.ScriptModule) -> None:
    """TorchScript's replay knows neither the classes, nor a parameter from a buffer."""
    layers = dict(script.named_modules(remove_duplicate=False))
    for row in rows:
        row.kind = layers[row.name].original_name
        row.parameters = _parameters(layers[row.name])
