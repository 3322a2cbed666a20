"""One of AOTAutograd's graphs, as a function that keeps its promises about views and strides.

Kernels compute every value. What needs none is done here: results that are views or sizes, and
random numbers, which come from PyTorch's generator as inputs so that a seed means the same.
"""

import contextlib
import copy
import re
import threading
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, Literal

import sympy
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.pytorch.backend.layouts import Layout, Sizes, evaluate, formula, viewed_by
from relay_frontend.pytorch.backend.options import BackendOptions
from relay_frontend.pytorch.backend.restating import forget_strides, hoist_draws
from relay_frontend.pytorch.backend.variant import Variant
from relay_frontend.pytorch.internals import is_dense
from relay_frontend.pytorch.nodes import operator_name

# From the arguments, the model's results and the symbols' values.
Output = Callable[[Sequence[Any], Sequence[Any], Sizes], Any]

_MOST_SETS_OF_WEIGHTS = 4  # modules of one class may share a graph, each with its own


class Stage:
    """`weights` names the parameters and buffers. Outputs past `returned` are only saved."""

    def __init__(
        self,
        module: GraphModule,
        weights: Container[str],
        options: BackendOptions,
        kind: Literal["inference", "forward", "backward"],
        returned: int | None = None,
    ) -> None:
        self._boxed_call = True  # AOTAutograd then passes one list, for us to empty
        graph = copy.deepcopy(module.graph)
        self._options = options
        self._kind = kind
        self._symbols = _places_of_symbols(graph.find_nodes(op="placeholder"))
        self._draws = hoist_draws(graph, self._symbols.keys())
        self._inputs = graph.find_nodes(op="placeholder")
        self._weights = [place for place, node in enumerate(self._inputs) if node.name in weights]
        self._results: dict[Node, tuple[int, ...] | None] = {}  # each with its order in memory
        self._with_gaps: dict[int, Layout] = {}  # results that are viewed, and were not dense
        self._outputs = [
            self._output(value, is_saved=returned is not None and place >= returned)
            for place, value in enumerate(graph.output_node().args[0])
        ]
        graph.output_node().args = (list(self._results),)
        forget_strides(graph)
        if options.build.precision.is_narrow:
            _name_layers(graph)
        self._module = GraphModule(module, graph)
        self._variants: list[Variant] = []
        self._one_at_a_time = threading.Lock()

    def __call__(self, given: list[Any]) -> list[Any]:
        args = given.copy()
        given.clear()
        sizes = {
            symbol: args[place] if axis is None else args[place].shape[axis]
            for symbol, (place, axis) in self._symbols.items()
        }
        args += [draw(sizes) for draw in self._draws]
        with self._one_at_a_time:
            results = self._variant(args).run(args) if self._results else []
        for place, layout in self._with_gaps.items():
            results[place] = (
                results[place].new_empty_strided(*layout.at(sizes)).copy_(results[place])
            )
        return [output(args, results, sizes) for output in self._outputs]

    def _variant(self, args: Sequence[Any]) -> Variant:
        """Another is built if our kernels need more of the sizes than TorchDynamo checks, or if
        narrow weights have changed.
        """
        fitting = []
        for variant in self._variants:
            if variant.accepts(args):
                if variant.suits_weights(args):
                    return variant
                fitting.append(variant)
        if len(fitting) >= _MOST_SETS_OF_WEIGHTS:
            warnings.warn(
                "the weights keep changing, and at a narrow precision each change compiles again",
                stacklevel=1,
            )
            self._variants.remove(fitting[0])
        orders = list(self._results.values())
        is_training = self._kind != "inference"
        with _naming_layers(self._module.graph):
            variant = Variant(self._module, args, self._weights, orders, self._options, is_training)
        self._variants.append(variant)
        return variant

    def _output(self, node: Any, is_saved: bool) -> Output:
        if not isinstance(node, Node):
            return lambda *_: node
        if node in self._inputs:
            place = self._inputs.index(node)
            return lambda args, *_: args[place]
        traced = node.meta["val"]
        if not isinstance(traced, Tensor):
            value = formula(traced)
            if sympy.sympify(value).free_symbols <= self._symbols.keys():
                return lambda _, __, sizes: evaluate(value, sizes)
            size = self._result(node, None)
            return lambda *given: size(*given).item()
        layout = Layout.of(traced)
        base = viewed_by(node)
        base_layout = Layout.of(base.meta["val"])
        if base is not node and layout == base_layout:
            return self._output(base, is_saved)
        is_known = layout.symbols | base_layout.symbols <= self._symbols.keys()
        if base is node or not is_known or self._kind == "backward":
            # The backward graph reads an image as it lies, and is fastest with channels last.
            is_image = is_saved and traced.dim() >= 4 and not _has_views(node)
            return self._result(node, (0, *range(2, traced.dim()), 1) if is_image else layout.order)
        whole = self._output(base, False)
        offset = layout.offset - base_layout.offset
        if base in self._results and not is_dense(base.meta["val"]):
            self._with_gaps[list(self._results).index(base)] = base_layout

        def view(args: Sequence[Any], results: Sequence[Any], sizes: Sizes) -> Tensor:
            tensor = whole(args, results, sizes)
            return tensor.as_strided(
                *layout.at(sizes), tensor.storage_offset() + evaluate(offset, sizes)
            )

        return view

    def _result(self, node: Node, order: tuple[int, ...] | None) -> Output:
        self._results.setdefault(node, order)
        place = list(self._results).index(node)
        return lambda _, results, __: results[place]


@contextlib.contextmanager
def _naming_layers(graph: Graph) -> Iterator[None]:
    """Export sees a flat graph, but its nodes remember the layers that TorchDynamo saw."""
    try:
        yield
    except UnsupportedOperatorError as error:
        for name, layers in error.operators.items():
            users = (node for node in graph.nodes if operator_name(node.target) == name.split()[0])
            layers[:] = list(map(_layer, users)) or layers
        raise


def _name_layers(graph: Graph) -> None:
    """As export would, which keeps these notes of a graph that is interpreted."""
    for node in graph.nodes:
        if node.meta.get("nn_module_stack"):
            node.meta["nn_module_stack"] = {"": ("", ""), "layer": (_layer(node), "")}


def _layer(node: Node) -> str:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    source = list(stack.values())[-1][0] if stack else ""  # such as "L['self']._modules['head']"
    if "[" not in source:  # `_name_layers` has been here
        return str(source)
    return ".".join(w for w in re.findall(r"\w+", source)[2:] if w != "_modules")


def _places_of_symbols(inputs: Sequence[Node]) -> dict[sympy.Symbol, tuple[int, int | None]]:
    """For each, an input that is that number, or an input and an axis of that size."""
    found: dict[sympy.Symbol, tuple[int, int | None]] = {}
    for place, node in enumerate(inputs):
        traced = node.meta["val"]
        for axis, size in (
            enumerate(traced.shape) if isinstance(traced, Tensor) else [(None, traced)]
        ):
            if isinstance(symbol := formula(size), sympy.Symbol):
                found.setdefault(symbol, (place, axis))
    return found


def _has_views(node: Node) -> bool:
    """Whether the graph returns a view of `node` in another shape."""
    own = Layout.of(node.meta["val"])
    outputs = node.graph.output_node().all_input_nodes
    views = (n for n in outputs if isinstance(n.meta["val"], Tensor) and viewed_by(n) is node)
    return any(Layout.of(view.meta["val"]) != own for view in views)
