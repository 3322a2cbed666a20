"""One of AOTAutograd's graphs: compiled whole, or else in pieces around what PyTorch must run."""

import copy
import logging
import threading
from collections.abc import Callable, Container, Sequence
from typing import Any

from torch.fx import GraphModule

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.pytorch.backend import splitting
from relay_frontend.pytorch.backend.layouts import SymbolPlaces
from relay_frontend.pytorch.backend.naming import layer_of
from relay_frontend.pytorch.backend.options import BackendOptions
from relay_frontend.pytorch.backend.refusals import Left, plainly_refused
from relay_frontend.pytorch.backend.restating import hoist_draws
from relay_frontend.pytorch.backend.stage import Kind, RefusedNodes, Stage

_log = logging.getLogger("topi_ext")
_reported: set[str] = set()


def forget_reports() -> None:
    _reported.clear()


class Lenient:
    """Its arguments are those of a `Stage`. A piece is one of these too, and may split again."""

    def __init__(
        self,
        module: GraphModule,
        weights: Container[str],
        options: BackendOptions,
        kind: Kind,
        saved: Container[str] = (),
        is_piece: bool = False,
    ) -> None:
        self._boxed_call = True  # AOTAutograd then passes one list, for us to empty
        self._module = GraphModule(module, copy.deepcopy(module.graph))
        self._weights = weights
        self._options = options
        self._kind = kind
        self._saved = saved
        self._is_piece = is_piece
        self._places = SymbolPlaces(self._module.graph)
        self._draws = hoist_draws(self._module.graph, self._places.symbols)
        self._run: Callable[[list[Any]], Sequence[Any]] | None = None
        self._planning = threading.Lock()

    def __call__(self, given: list[Any]) -> list[Any]:
        args = given.copy()
        given.clear()
        if self._draws:
            sizes = self._places.sizes_in(args)
            args += [draw(sizes) for draw in self._draws]
        with self._planning:
            run = self._run = self._run or self._planned({})
        try:
            return list(run(args))
        except RefusedNodes as refusal:  # before anything ran
            refused = refusal.descriptions
        with self._planning:
            run = self._run = self._planned(refused) if self._run is run else self._run
        return list(run(args))

    def _planned(self, refused: dict[str, str]) -> Callable[[list[Any]], Sequence[Any]]:
        module = GraphModule(self._module, copy.deepcopy(self._module.graph))
        graph = module.graph
        left = plainly_refused(graph, self._places.symbols)
        left |= {node: refused[node.name] for node in graph.nodes if node.name in refused}
        if not left:
            return Stage(
                module, self._weights, self._options, self._kind, self._saved, self._is_piece
            )
        splitting.settle(graph, left, self._saved)
        self._report(left)
        splitting.split(module, left, self._saved, self._piece)
        return lambda args: module.forward(*args)

    def _piece(self, module: GraphModule, saved: set[str]) -> "Lenient":
        return Lenient(module, self._weights, self._options, self._kind, saved, is_piece=True)

    def _report(self, left: Left) -> None:
        operators: dict[str, list[str]] = {}
        for node, description in left.items():
            if description:
                operators.setdefault(description, []).append(layer_of(node))
        if operators and not self._options.falls_back:
            raise UnsupportedOperatorError(operators)
        if self._options.needs_whole_model:
            raise ValueError(
                "calibration, and a precision for each layer, need the whole model as one graph, "
                f"but PyTorch must run {_listed(operators) or 'a view in it'}"
            )
        if new := {name: layers for name, layers in operators.items() if name not in _reported}:
            _reported.update(new)
            _log.warning(
                'torch.compile leaves to PyTorch: %s; options={"fallback": False} makes this an '
                "error",
                _listed(new),
            )


def _listed(operators: dict[str, list[str]]) -> str:
    """Each with the first layer that uses it."""
    return ", ".join(
        f"{name} (in {layers[0] or 'forward'}{' and elsewhere' * (len(set(layers)) > 1)})"
        for name, layers in operators.items()
    )
