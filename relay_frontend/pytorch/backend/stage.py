"""A graph that is compiled whole, as a function that keeps its promises about views and strides.

Kernels compute every value. Results that need none, views and sizes, are made here.
"""

import threading
import warnings
from collections.abc import Callable, Container, Sequence
from typing import Any, Literal

import sympy
from torch import Tensor
from torch.fx import GraphModule, Node

from relay_frontend.pytorch.backend.layouts import (
    Layout,
    Sizes,
    SymbolPlaces,
    evaluate,
    formula,
    viewed_by,
)
from relay_frontend.pytorch.backend.naming import name_layers
from relay_frontend.pytorch.backend.options import BackendOptions
from relay_frontend.pytorch.backend.refusals import refused_on_import
from relay_frontend.pytorch.backend.restating import forget_strides
from relay_frontend.pytorch.backend.variant import NotImported, Variant, try_import
from relay_frontend.pytorch.internals import is_dense
from relay_frontend.pytorch.nodes import operator_name

Kind = Literal["inference", "forward", "backward"]
# From the arguments, the model's results and the symbols' values.
Output = Callable[[Sequence[Any], Sequence[Any], Sizes], Any]

_PRODUCTS = {"aten.convolution", "aten.addmm", "aten.mm"}
_MOST_SETS_OF_WEIGHTS = 4  # modules of one class may share a graph, each with its own


class RefusedNodes(Exception):
    """`descriptions` has the operator of each, and why we refuse it, by the node's name."""

    def __init__(self, descriptions: dict[str, str]) -> None:
        super().__init__(descriptions)
        self.descriptions = descriptions


class Stage:
    """`weights` names the parameters and buffers, and `saved` the outputs that only the backward
    graph reads. It changes `module`.
    """

    def __init__(
        self,
        module: GraphModule,
        weights: Container[str],
        options: BackendOptions,
        kind: Kind,
        saved: Container[str],
        is_piece: bool,
    ) -> None:
        graph = module.graph
        self._options = options
        self._kind = kind
        self._gives_views = (
            kind != "backward" and not is_piece
        )  # its inputs lie as they were traced
        self._places = SymbolPlaces(graph)
        self._inputs = graph.find_nodes(op="placeholder")
        self._weights = [place for place, node in enumerate(self._inputs) if node.name in weights]
        if _PRODUCTS.isdisjoint(operator_name(node.target) for node in graph.nodes):
            self._weights = []  # there is nothing to pack them for
        self._results: dict[Node, tuple[int, ...] | None] = {}  # each with its order in memory
        self._with_gaps: dict[int, Layout] = {}  # results that are viewed, and were not dense
        values = graph.output_node().args[0]
        are_saved = [isinstance(value, Node) and value.name in saved for value in values]
        # The saved ones come last, since the first to ask for a result chooses its order.
        places = sorted(range(len(values)), key=are_saved.__getitem__)
        outputs = {place: self._output(values[place], are_saved[place]) for place in places}
        self._outputs = [outputs[place] for place in range(len(values))]
        graph.output_node().args = (list(self._results),)
        forget_strides(graph)
        if options.build.precision.is_narrow:
            name_layers(graph)
        module.recompile()
        self._module = module
        self._variants: list[Variant] = []
        self._one_at_a_time = threading.Lock()

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        sizes = self._places.sizes_in(args)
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
        try:
            variant = Variant(self._module, args, self._weights, orders, self._options, is_training)
        except NotImported as failure:
            refused = refused_on_import(self._module, lambda m: try_import(m, args, self._options))
            raise RefusedNodes(refused) if refused else failure.__cause__ or failure from None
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
            if sympy.sympify(value).free_symbols <= self._places.symbols:
                return lambda _, __, sizes: evaluate(value, sizes)
            size = self._result(node, None)
            return lambda *given: size(*given).item()
        layout = Layout.of(traced)
        base = viewed_by(node)
        base_layout = Layout.of(base.meta["val"])
        if base is not node and layout == base_layout:
            return self._output(base, is_saved)
        is_known = layout.symbols | base_layout.symbols <= self._places.symbols
        if base is node or not is_known or not self._gives_views:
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


def _has_views(node: Node) -> bool:
    """Whether the graph returns a view of `node` in another shape."""
    own = Layout.of(node.meta["val"])
    outputs = node.graph.output_node().all_input_nodes
    views = (n for n in outputs if isinstance(n.meta["val"], Tensor) and viewed_by(n) is node)
    return any(Layout.of(view.meta["val"]) != own for view in views)
