"""Each layer takes the fastest arithmetic under its precision, and its data stays narrow."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from relay_frontend.graph.fragile_values import fragile_values
from relay_frontend.graph.ir import Graph, LayerArithmetic, Node, Value
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.kinds import Kind
from relay_frontend.op.movement import concat
from relay_frontend.op.narrow import narrow_attention
from relay_frontend.precision import rewriting
from relay_frontend.precision.ceilings import CEILINGS, ERRORS, ceiling_of, error_of, fastest
from relay_frontend.precision.early_rounding import rounded
from relay_frontend.precision.layers import Layer, attentions_of, layers_of
from relay_frontend.precision.own_layers import as_layer
from relay_frontend.precision.quantiser import quantisation_for
from relay_frontend.precision.storage import Storage, widened
from relay_frontend.transform.mark_exact_weights import mark_exact_weights
from schedules.backends import backend_of
from schedules.kernel.estimate import estimate, typical_sizes
from schedules.patterns.arithmetic import Arithmetic, LayerSizes
from schedules.planning.options import BuildOptions
from topi_ext.language.dtypes import HALF_FLOATS
from topi_ext.scalars.functions import FUNCTIONS

# Their data is rounded by the kernel that makes it.
_STORED_KINDS = ("int8", "bfloat16", "float16", "tf32")
# Anchors that read narrow data as fast as float32.
_POOLS = (
    *("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "reduce"),
    *("roi_align", "multi_scale_roi_align", "roi_pool"),
)
_NORMS = ("layer_norm", "group_norm")  # on a GPU, these do too


def expose_own_layers(graph: Graph, options: BuildOptions) -> Graph:
    """Before the layouts are chosen."""
    is_narrow = options.precision.is_narrow
    return graph.rewritten(lambda new, node: as_layer(new, node, is_narrow))


def narrow_layers(graph: Graph, options: BuildOptions) -> Graph:
    if options.narrowing is None or graph.do_weights_change:
        return graph
    with typical_sizes(graph.example_sizes):
        return _Narrower(mark_exact_weights(graph, options), options).narrowed()


class _Narrower:
    def __init__(self, graph: Graph, options: BuildOptions) -> None:
        assert options.narrowing
        self._graph = graph
        self._readers = graph.readers()
        self._fragile = fragile_values(graph)
        self._ceilings = options.narrowing.ceilings
        self._target = options.narrowing.chosen_for or options.target
        self._backend = backend_of(self._target)
        self._cache_bytes = (self._backend.cache_bytes(self._target) or (0, 0))[0]
        layers = layers_of(graph)
        statistics = options.narrowing.statistics
        self._seen = {layers[place].data: seen for place, seen in statistics.items()}
        self._layers = {layer.node: layer for layer in layers}
        self._makers = {layer.node.outputs[0]: layer for layer in layers}
        self._sizes = {layer: self._sizes_of(layer, options.winograd) for layer in layers}
        self._arithmetics = {layer: self._arithmetic_of(layer) for layer in layers}
        self._is_gpu = self._target.kind.name == "cuda"
        attentions = attentions_of(graph) if self._is_gpu else []
        self._attentions = {node: self._kind_of_attention(node) for node in attentions}
        self._producers = {v: n for n in graph.nodes if isinstance(n, Node) for v in n.outputs}
        self._plain = {kind: Storage(kind) for kind in _STORED_KINDS}
        self._storages: dict[Value, dict[str, Storage]] = {}
        for value in dict.fromkeys(layer.data for layer in layers):
            self._storages[value] = self._storages_for(value)
        if self._is_gpu:
            self._store_halves()
        self._wide: dict[Value, Value] = {}  # the new graph's value for each old one
        self._stored: dict[tuple[Value, Storage], Value] = {}
        self._sole_makers: dict[Value, Node] = {}

    def narrowed(self) -> Graph:
        graph = replace(self._graph.emptied(), weights=dict(self._graph.weights))
        for node in self._graph.nodes:
            assert isinstance(node, Node)
            self._wide |= zip(node.outputs, self._rewritten(graph, node), strict=True)
        outputs = [self._wide.get(value, value) for value in self._graph.outputs]
        rows = list(map(self._row, self._sizes))
        for node, kind in self._attentions.items():
            rows.append(LayerArithmetic(node.layer, self._ceiling(node.layer), kind, ERRORS[kind]))
        return replace(graph, outputs=outputs, arithmetics=tuple(rows))

    def _rewritten(self, graph: Graph, node: Node) -> Sequence[Value]:
        layer = self._layers.get(node)
        if layer is not None and (storage := self._storage_read_by(layer)):
            data = self._in_storage(graph, layer.data, storage, layer.name)
            if layer.is_depthwise:
                return [rewriting.depthwise_on_stored_data(graph, layer, data, storage)]
            return [rewriting.on_stored_data(graph, layer, self._arithmetics[layer], data, storage)]
        if (kind := self._attentions.get(node, "float32")) != "float32":
            inputs = [self._under_views(graph, x, kind, node.layer) for x in node.inputs[:3]]
            inputs += [self._as_float(graph, value, node.layer) for value in node.inputs[3:]]
            return graph.add(narrow_attention, inputs, node.options | {"kind": kind}, node.layer)
        inputs = [self._as_float(graph, value, node.layer) for value in node.inputs]
        if layer is not None and (arithmetic := self._arithmetics[layer]).kind == "int16":
            return [rewriting.in_int16(graph, layer, arithmetic, inputs[0], self._cache_bytes)]
        graph.nodes.append(kept := replace(node, inputs=inputs, options=self._options_of(node)))
        if self._may_round_before(node):
            self._sole_makers[node.outputs[0]] = kept
        return node.outputs

    def _may_round_before(self, node: Node) -> bool:
        """Nothing may need its result wide. Shared inputs stay wide, so only a join gains then."""
        result, *others = node.outputs
        if others or any(value.is_constant for value in node.inputs):
            return False
        has_own_inputs = all(len(self._readers[value]) == 1 for value in node.inputs)
        is_spent = len(self._readers.get(result, ())) == 1 or self._only_storage(result) is not None
        return is_spent and (has_own_inputs or node.operator is concat)

    def _options_of(self, node: Node) -> dict[str, Any]:
        """An activation may be rough after a layer whose own rounding hides that."""
        rough = f"rough_{node.options.get('function')}"
        if node.operator is not elementwise or rough not in FUNCTIONS:
            return node.options
        layer = self._makers.get(node.inputs[0])
        if layer is None or not self._row(layer).error or node.outputs[0].dtype != "float32":
            return node.options
        ceiling = min(CEILINGS[self._ceiling(name)] for name in (layer.name, node.layer))
        return (
            node.options | {"function": rough} if ceiling >= CEILINGS["bfloat16"] else node.options
        )

    def _in_storage(self, graph: Graph, value: Value, storage: Storage, layer: str) -> Value:
        if (value, storage) not in self._stored:
            is_needed_wide = self._only_storage(value) is None
            makers = {} if is_needed_wide else self._sole_makers
            wide = self._wide.get(value, value)
            self._stored[value, storage] = rounded(graph, wide, storage, layer, makers)
        return self._stored[value, storage]

    def _under_views(self, graph: Graph, value: Value, kind: str, layer: str) -> Value:
        """Queries, keys and values are often parts of one result, which is then rounded once."""
        maker = self._producers.get(value)
        if maker is None or maker.kind is not Kind.VIEW:
            return self._in_storage(graph, value, self._plain[kind], layer)
        data = self._under_views(graph, maker.inputs[0], kind, layer)
        return graph.add(maker.operator, [data], maker.options, maker.layer)[0]

    def _store_halves(self) -> None:
        """Memory holds a GPU's lighter layers back, so after a 16-bit layer they read that type."""
        kinds: dict[Value, str | None] = {}
        for node in (node for node in self._graph.nodes if isinstance(node, Node)):
            layer = self._layers.get(node)
            kind = self._attentions.get(node) or next(
                filter(None, map(kinds.get, node.inputs)), None
            )
            if layer and not layer.is_depthwise:
                kind = self._arithmetics[layer].kind
            kinds |= dict.fromkeys(node.outputs, kind if kind in HALF_FLOATS else None)
            is_light = (layer and layer.is_depthwise) or node.operator.name in (*_NORMS, *_POOLS)
            # Of several layers' results that meet, only the last stays in its kernel's registers.
            stored = [x for x in node.inputs if x in self._makers][:-1]
            for value in node.inputs if is_light else stored:
                own = kinds.get(value)
                while own and self._is_sole_view(value):
                    value = self._producers[value].inputs[0]
                is_made = own and self._producers[value].kind is not Kind.VIEW
                if own and is_made and value.dtype == "float32" and not self._storages.get(value):
                    self._storages[value] = {own: self._plain[own]}

    def _is_sole_view(self, value: Value) -> bool:
        maker = self._producers[value]
        return maker.kind is Kind.VIEW and len(self._readers[maker.inputs[0]]) == 1

    def _kind_of_attention(self, node: Node) -> str:
        query, _, value, *_ = node.inputs
        heads = query.shape[-1], value.shape[-1]
        if not all(isinstance(size, int) and size for size in heads):
            return "float32"
        sizes = LayerSizes((estimate(query.shape[:-1]),), 1, *heads, 1, False)
        offered = self._backend.arithmetics(sizes, self._target)
        return fastest(offered, sizes, self._ceiling(node.layer), is_calibrated=False).kind

    def _as_float(self, graph: Graph, value: Value, layer: str) -> Value:
        """Each reader widens for itself, so that its kernel does so as it loads."""
        if (storage := self._only_storage(value)) is None:
            return self._wide.get(value, value)
        return widened(graph, self._in_storage(graph, value, storage, layer), storage, layer)

    def _only_storage(self, value: Value) -> Storage | None:
        """That in which all its readers take it, so that it is never stored as float32."""
        storages = self._storages.get(value, {})
        if len(storages) != 1 or value in self._graph.inputs or value in self._fragile:
            return None
        ((kind, storage),) = storages.items()
        return (
            storage
            if all(self._may_read(node, value, kind) for node in self._readers[value])
            else None
        )

    def _may_read(self, node: object, value: Value, kind: str) -> bool:
        if not isinstance(node, Node) or CEILINGS[self._ceiling(node.layer)] < ERRORS[kind]:
            return False
        if kind == "float16" != self._ceiling(node.layer):
            return False
        if layer := self._layers.get(node):
            return layer.is_depthwise or self._arithmetics[layer].kind == kind
        if node.kind is not Kind.ANCHOR:
            return True
        is_map = len(value.shape) > 2 or "roi" not in node.operator.name  # and not the boxes
        is_light = node.operator.name in _POOLS + _NORMS * self._is_gpu
        return is_light and is_map and self._fragile.isdisjoint(node.outputs)

    def _storage_read_by(self, layer: Layer) -> Storage | None:
        if layer.is_depthwise:
            return self._only_storage(layer.data)
        return self._storages[layer.data].get(self._arithmetics[layer].kind)

    def _storages_for(self, value: Value) -> dict[str, Storage]:
        layers = [self._layers[node] for node in self._readers[value] if node in self._layers]
        dtypes = {a.kind: a.data_dtype for a in map(self._arithmetics.get, layers) if a}
        wanted = {kind: dtypes[kind] for kind in _STORED_KINDS if kind in dtypes}
        is_large = 4 * estimate(value.shape) > self._cache_bytes > 0
        if not wanted and is_large and value in self._seen and layers[0].is_depthwise:
            wanted = {"int8": "uint8"}
        storages = {kind: self._plain[kind] for kind in wanted}
        if "int8" in wanted:
            readers = [x for x in layers if x.is_depthwise or self._arithmetics[x].kind == "int8"]
            quantisation = quantisation_for(self._seen[value], readers, wanted["int8"])
            storages["int8"] = Storage(wanted["int8"], quantisation)
        return storages

    def _ceiling(self, name: str) -> str:
        return ceiling_of(name, self._ceilings)

    def _sizes_of(self, layer: Layer, winograd: bool) -> LayerSizes:
        return layer.sizes(winograd and layer.node.inputs[1] not in self._graph.exact_weights)

    def _arithmetic_of(self, layer: Layer) -> Arithmetic:
        sizes = self._sizes[layer]
        offered = self._backend.arithmetics(sizes, self._target)
        ceiling = "float32" if layer.is_depthwise else self._ceiling(layer.name)
        return fastest(offered, sizes, ceiling, layer.data in self._seen)

    def _row(self, layer: Layer) -> LayerArithmetic:
        arithmetic = self._arithmetics[layer]
        name, error = str(arithmetic), error_of(arithmetic, self._sizes[layer])
        if layer.is_depthwise and (storage := self._storage_read_by(layer)):
            kind = "int8" if storage.quantisation else storage.dtype
            name, error = f"float32 on {kind}", ERRORS[kind]
        return LayerArithmetic(layer.name, self._ceiling(layer.name), name, error)
