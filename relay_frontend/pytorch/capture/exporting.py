"""`torch.export.export`, as every capture calls it."""

import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from relay_frontend.pytorch.capture.constants import (
    following_constants,
    reads_a_constant,
    weights_of,
)
from relay_frontend.pytorch.capture.mutation import ProtectOuterTensors
from relay_frontend.pytorch.capture.objects.holders import Holder
from relay_frontend.pytorch.capture.objects.preserving import Change, Snapshot, preserved
from relay_frontend.pytorch.capture.older_torch import helping_older_torch
from relay_frontend.pytorch.capture.records import with_dataclasses, with_records
from relay_frontend.pytorch.capture.recurrent import WholeRecurrentLayers
from relay_frontend.pytorch.capture.size_guards import IgnoreLayoutGuards
from relay_frontend.pytorch.internals import (
    FAKE_TENSOR_LOG,
    GuardOnDataDependentSymNode,
    forget_export_buffer_hook,
    get_proxy_mode,
    without_stack_traces,
)
from relay_frontend.pytorch.own.functions import opaque_functions


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    changes: list[Change]
    """What the call changed of the model's Python state, all of which has been put back."""


def export(
    module: torch.nn.Module, args: Any, kwargs: dict[str, Any], dynamic_shapes: Any = None
) -> Trace:
    """Following the values of constants is slow, so only a model that reads one pays for it."""

    def trace(watcher: _Watcher, *contexts: contextlib.AbstractContextManager[Any]) -> Trace:
        with contextlib.ExitStack() as stack:
            holders = stack.enter_context(preserved(module)).holders
            modes = (
                helping_older_torch(),
                IgnoreLayoutGuards(),
                ProtectOuterTensors(),
                WholeRecurrentLayers(),
                opaque_functions(),
            )
            tracing = torch.no_grad(), quietly(), without_stack_traces(), _traceable_detectors()
            for context in (watcher.watching(module, holders), *tracing, *modes, *contexts):
                stack.enter_context(context)
            try:
                program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
            except ValueError as error:
                # PyTorch 2.9 hides the model's own error behind one about its caches.
                if error.__context__ and "attrs were created" in str(error):
                    raise error.__context__ from None
                raise
        return Trace(program, watcher.changes)

    first = _Watcher()
    try:
        result = trace(first)
        if not first.saw_a_constant_read():
            return result
    except Exception as error:  # the user's code runs here, and may raise anything
        if not (needs_data(error) or first.saw_a_constant_read()):
            raise
    return trace(_Watcher(), following_constants(module))


def needs_data(error: BaseException) -> bool:
    return any(isinstance(e, GuardOnDataDependentSymNode) for e in (error, error.__cause__))


class _Watcher:
    """Looks on from inside export, which changes the module itself before and after the call.

    It also hands the model its dataclasses, and export their records.
    """

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self._graph = Graph()
        self._inputs: list[Node] = []

    @contextlib.contextmanager
    def watching(self, module: torch.nn.Module, holders: list[Holder]) -> Iterator[None]:
        calls: list[Snapshot] = []  # a model may call itself

        def enter(_: Any, args: Any, kwargs: Any) -> Any:
            # It would copy an assigned buffer over another tensor. We treat one as any attribute.
            forget_export_buffer_hook()
            if not calls and (tracing := get_proxy_mode()):
                self._graph = tracing.tracer.graph
                self._inputs = self._graph.find_nodes(op="placeholder")[len(weights_of(module)) :]
            calls.append(Snapshot([] if calls else holders))
            return with_dataclasses((args, kwargs))

        def leave(_module: Any, _args: Any, result: Any) -> Any:
            result = result if calls[1:] else with_records(result)
            before = calls.pop()
            self.changes += before.changes()
            before.restore()
            return result

        with module.register_forward_pre_hook(enter, prepend=True, with_kwargs=True):
            with module.register_forward_hook(leave):
                yield

    def saw_a_constant_read(self) -> bool:
        return reads_a_constant(self._graph, self._inputs)


def _traceable_detectors() -> contextlib.AbstractContextManager[None]:
    if "torchvision" not in sys.modules:  # then the model has none of it, and importing is slow
        return contextlib.nullcontext()
    from relay_frontend.pytorch.capture.detectors.swaps import traceable_detectors

    return traceable_detectors()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Before it raises an error, export logs a traceback and prints the graph so far."""
    log = logging.getLogger(FAKE_TENSOR_LOG)
    was_disabled, log.disabled = log.disabled, True
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            yield
    finally:
        log.disabled = was_disabled


def gist(error: Exception) -> str:
    """The first paragraph of PyTorch's message, on one line; the rest is advice on debugging it."""
    return " ".join(str(error).strip().split("\n\n")[0].split()) or type(error).__name__
