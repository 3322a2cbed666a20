"""From the precision that was asked for to a ceiling for each layer, under a name of its own."""

import collections
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import tvm

from relay_frontend.graph.ir import Graph
from relay_frontend.precision.ceilings import CEILINGS, ceiling_of, is_under
from relay_frontend.precision.layers import attentions_of, layers_of
from schedules.planning.precision_request import PrecisionRequest, did_you_mean


@dataclass(frozen=True)
class Asked:
    by_user: Mapping[str, str]  # by the beginnings of names
    by_model: Mapping[str, str]  # likewise, in a model that is narrow already
    names: frozenset[str]  # of all the model's operators, before any is folded away

    def ceilings(self, layers: Mapping[str, str]) -> dict[str, str]:
        """With an entry for each of `layers`, which has their names in the model by their own."""
        self._check_names(list(layers))
        # Other operators count too, since they read what the layers store.
        others = {name: own for name, own in self.by_model.items() if not self._is_given(name)}
        each = {
            name: ceiling_of(name, self.by_user)
            if self._is_given(name)
            else ceiling_of(in_model, self.by_model)
            for name, in_model in layers.items()
        }
        return {**others, **self.by_user, **each}

    def _is_given(self, name: str) -> bool:
        return any(is_under(name, prefix) for prefix in self.by_user)

    def _check_names(self, layers: Sequence[str]) -> None:
        known = {prefix for name in (*self.names, *layers) for prefix in _prefixes(name)}
        for prefix, precision in self.by_user.items():
            if prefix and prefix not in known:
                raise ValueError(
                    f"precision names the layer {prefix!r}, which the model lacks"
                    + did_you_mean(prefix, sorted(known))
                )
            under = [ceiling_of(name, self.by_user) for name in layers if is_under(name, prefix)]
            if prefix and under and all(CEILINGS[own] > CEILINGS[precision] for own in under):
                warnings.warn(
                    f"precision gives {prefix!r} {precision}, but longer names give each of its "
                    "layers a narrower one, and those win",
                    stacklevel=1,
                )


def asked_of(mod: tvm.IRModule, graph: Graph, request: PrecisionRequest) -> Asked | None:
    """None for a plain float32 build."""
    by_model = _own_rounding(mod)
    if request.ceilings == {"": "float32"} or not (request.ceilings or by_model):
        return None
    return Asked(request.ceilings, by_model, frozenset(node.layer for node in graph.nodes))


def _own_rounding(mod: tvm.IRModule) -> dict[str, str]:
    """The 16-bit type of each layer that has one in the model itself."""
    notes = mod["main"].attrs
    return dict(json.loads(str(notes["rounding"]))) if notes and "rounding" in notes else {}


def with_own_names(graph: Graph, with_attention: bool) -> tuple[Graph, dict[str, str]]:
    """The graph with a name for each layer that covers no other, and what each was called.

    The calls of a module that runs twice become "head.#1" and "head.#2", which "head" covers.
    """
    nodes = [layer.node for layer in layers_of(graph)]
    nodes += attentions_of(graph) if with_attention else ()
    covered = collections.Counter(prefix for node in nodes for prefix in _prefixes(node.layer))
    numbers = collections.Counter[str]()
    names = {}
    for node in nodes:
        numbers[node.layer] += 1
        is_own = node.layer and covered[node.layer] == 1
        numbered = f"{node.layer}.#{numbers[node.layer]}".removeprefix(".")
        names[node] = node.layer if is_own else numbered
    renamed = {node: replace(node, layer=name) for node, name in names.items()}
    result = replace(graph, nodes=[renamed.get(node, node) for node in graph.nodes])  # type: ignore[arg-type]
    return result, {name: node.layer for node, name in names.items()}


def _prefixes(name: str) -> Iterator[str]:
    parts = name.split(".")
    return (".".join(parts[:count]) for count in range(1, len(parts) + 1))
