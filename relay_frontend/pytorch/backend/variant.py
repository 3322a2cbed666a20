"""A graph compiled for the way its inputs lie in memory, by the pipeline of `relay.compile`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim
from torch.fx import GraphModule, Interpreter
from torch.fx.traceback import preserve_node_meta

from relay_frontend.build_module import build_artifact, build_unprepared
from relay_frontend.pytorch.api import import_model
from relay_frontend.pytorch.backend import calibration
from relay_frontend.pytorch.backend.frozen_weights import are_unchanged
from relay_frontend.pytorch.backend.layouts import formula, memory_order
from relay_frontend.pytorch.backend.options import BackendOptions
from relay_frontend.pytorch.devices import home_of, target_for
from relay_frontend.pytorch.importer.to_relax import Imported
from relay_frontend.pytorch.internals import check
from relay_frontend.runtime import arrays
from relay_frontend.runtime.live_weights import LiveWeights
from relay_frontend.runtime.runner import Runner
from schedules.targets import parse_target
from topi_ext.tensor.movement import inverse

Order = tuple[int, ...] | None  # of a tensor's axes in memory; None for a number


class NotImported(Exception):
    """The graph has something that we cannot compile. Its cause is the importer's error."""


def try_import(module: GraphModule, args: Sequence[Any], options: BackendOptions) -> None:
    """Raises what the importer does, which names the layers of the graph's nodes."""
    orders = [None] * len(module.graph.output_node().args[0])
    _Edge(module, args, [], orders, keeps_layers=True).imported(args, options)


class Variant:
    """Tensors cross its edges in their order in memory, so that none is copied to be reordered."""

    def __init__(
        self,
        module: GraphModule,
        args: Sequence[Any],
        weights: Sequence[int],
        orders: Sequence[Order],
        options: BackendOptions,
        is_training: bool,
    ) -> None:
        results = module.graph.output_node().args[0]
        self._devices = [getattr(node.meta["val"], "device", "cpu") for node in results]
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        home = home_of([*self._devices, *(tensor.device for tensor in tensors)])
        is_gpu = home.type == "cuda"  # whose kernels pack weights, since `prepare` is the CPU's
        is_narrow = options.build.precision.is_narrow
        self._edge = edge = _Edge(module, args, [] if is_gpu else weights, orders, is_narrow)
        try:
            mod, params = edge.imported(args, options)
        except Exception as error:  # export and the converters refuse in many ways
            raise NotImported(str(error)) from error
        build = options.build
        if is_gpu:
            build = replace(build, target=parse_target(target_for(home)))
        has_weights = bool(edge.weight_places)
        self._frozen = params if has_weights and is_narrow else None  # our copies
        if self._frozen is not None:
            if (samples := build.precision.calibration) is not None:
                calls = ((edge.inputs(call),) for call in edge.calls_on(samples, args))
                build = replace(build, precision=replace(build.precision, calibration=calls))
            artifact = build_artifact(mod, params, build, ((edge.inputs(args),), {}))
            self._runner = Runner(artifact, torch.get_num_threads(), home)
            if samples is not None:
                calibration.require_typical(self._runner, edge, edge.inputs(args))
            return
        artifact, preparation = build_unprepared(mod, params, build, do_weights_change=has_weights)
        self._runner = Runner(artifact, torch.get_num_threads(), home)
        self._weight_places = [edge.weight_places.get(name) for name in preparation.names]
        self._constants = [
            array if place is None else None
            for array, place in zip(preparation.weights, self._weight_places)
        ]
        self._weights = LiveWeights(self._runner, preparation, is_training and has_weights)

    def accepts(self, args: Sequence[Any]) -> bool:
        if any(args[place] != value for place, value in self._edge.fixed.items()):
            return False
        if any(args[place] * sign < 0 for place, sign in self._edge.signs.items()):
            return False
        try:
            self._runner.check(self._edge.inputs(args))
        except ValueError:
            return False
        return True

    def suits_weights(self, args: Sequence[Any]) -> bool:
        """A narrow variant serves only the weights that it was built from."""
        places = self._edge.weight_places.items()
        return self._frozen is None or are_unchanged(
            self._frozen, {name: self._edge.as_it_lies(args, place) for name, place in places}
        )

    def run(self, args: Sequence[Any]) -> list[Any]:
        if self._frozen is None:
            self._weights.update(
                [
                    constant if place is None else self._edge.as_it_lies(args, place)
                    for place, constant in zip(self._weight_places, self._constants)
                ]
            )
        results = map(arrays.to_torch, self._runner.run(self._edge.inputs(args)))
        return [
            (result if order is None else result.permute(inverse(order))).to(device)
            for result, order, device in zip(results, self._edge.orders, self._devices)
        ]


def _with_layers(module: GraphModule, *args: Any) -> Any:
    """A trace of this keeps each node's layer."""
    with preserve_node_meta():
        return Interpreter(module).run(*args)


class _Edge(torch.nn.Module):
    """The graph as export takes it: weights as buffers, and each integer as a tensor's size."""

    def __init__(
        self,
        module: GraphModule,
        args: Sequence[Any],
        weights: Sequence[int],
        orders: Sequence[Order],
        keeps_layers: bool,
    ) -> None:
        super().__init__()
        self._run = partial(_with_layers, module) if keeps_layers else module.forward
        self.graph = module
        self.orders = orders
        inputs = module.graph.find_nodes(op="placeholder")
        self._traced = [node.meta["val"] for node in inputs]
        used = [place for place, node in enumerate(inputs) if node.users]
        self._lie = {p: memory_order(args[p].stride()) for p in used if isinstance(args[p], Tensor)}
        # Export takes a size to be positive, so 0 gets a variant of its own.
        integers = [p for p in used if isinstance(self._traced[p], torch.SymInt) and args[p] != 0]
        self.signs = {p: -1 if args[p] < 0 else 1 for p in integers}
        self.fixed = {p: args[p] for p in used if p not in self._lie and p not in integers}
        self.weight_places = {
            f"weight{p}": p for p in weights if p in self._lie and not self._open_axes(p)
        }
        for name, place in self.weight_places.items():
            self.register_buffer(name, self.as_it_lies(args, place))
        self._data = [place for place in self._lie if place not in self.weight_places.values()]

    def imported(self, args: Sequence[Any], options: BackendOptions) -> Imported:
        shapes = (self.dynamic_shapes(),)
        return import_model(self, (self.inputs(args),), None, shapes, options.converters)

    def as_it_lies(self, args: Sequence[Any], place: int) -> Tensor:
        return args[place].detach().permute(self._lie[place])

    def inputs(self, args: Sequence[Any]) -> list[Tensor]:
        numbers = [torch.empty(0, abs(args[place]), device="cpu") for place in self.signs]
        return numbers + [self.as_it_lies(args, place) for place in self._data]

    def calls_on(self, samples: Iterable[Any], args: Sequence[Any]) -> Iterator[list[Any]]:
        return calibration.calls_on(samples, args, self._traced, self._data)

    def dynamic_shapes(self) -> list[dict[int, Any]]:
        open_axes = [[1]] * len(self.signs) + list(map(self._open_axes, self._data))
        return [dict.fromkeys(axes, Dim.AUTO) for axes in open_axes]

    def forward(self, inputs: list[Tensor]) -> list[Any]:
        tensors = dict(zip(self._data, inputs[len(self.signs) :]))
        tensors |= {place: getattr(self, name) for name, place in self.weight_places.items()}
        args = self.fixed | {
            p: sign * x.shape[1] for (p, sign), x in zip(self.signs.items(), inputs)
        }
        args |= {place: x.permute(inverse(self._lie[place])) for place, x in tensors.items()}
        self._equate_sizes(args)
        results = self._run(*map(args.get, range(len(self._traced))))
        return [x if order is None else x.permute(order) for x, order in zip(results, self.orders)]

    def _open_axes(self, place: int) -> list[int]:
        shape = self._traced[place].shape
        return [i for i, axis in enumerate(self._lie[place]) if not isinstance(shape[axis], int)]

    def _equate_sizes(self, args: Mapping[int, Any]) -> None:
        """Tell export which sizes the first trace knew to be the same."""
        seen: dict[Any, Any] = {}
        for place in (*self.signs, *self._data):
            sides = self._traced[place], args[place]
            for old, new in zip(*(x.shape if isinstance(x, Tensor) else [x] for x in sides)):
                check(seen.setdefault(formula(old), new) == new)
