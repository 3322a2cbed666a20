"""An ONNX model as a Relax module of our graph operators."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import tvm
from tvm import relax

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.graph.size_text import size_text
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor, dtype_of, shape_of
from relay_frontend.onnx.context import Context
from relay_frontend.onnx.graph_converter import CustomConverters, GraphConverter, Typed
from relay_frontend.onnx.nodes import names_read, needed_nodes
from relay_frontend.onnx.values import array_of
from relay_frontend.runtime.signature import Signature, TensorInfo
from topi_ext.language.dtypes import HALF_FLOATS

Imported = tuple[tvm.IRModule, dict[str, np.ndarray]]  # and its weights by name

_MOST_IN_A_SETTING = 8  # elements, as of a resize's scales. Those and int64s are not weights


class Importer:
    def __init__(
        self,
        model: onnx.ModelProto,
        inputs: Sequence[TensorInfo],
        custom: CustomConverters | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        """`outputs` replaces the model's own."""
        self._inputs = inputs
        self._outputs = outputs or [output.name for output in model.graph.output]
        self.weights = _weights(model, self._outputs)
        self._model = model
        self._custom = custom or {}

    def imported(self, freezes: bool = False, sizes: Mapping[str, int] | None = None) -> Imported:
        """`main(*inputs, *weights)`, planned for these `sizes`. If it `freezes`, it holds them."""
        weights = {} if freezes else self.weights
        parameters = _parameters(self._inputs, weights)
        context = Context(parameters)
        self.converter = GraphConverter(context, self._model, self._custom)  # a summary reads it
        results: list[Tensor] = []

        def convert() -> list[Tensor]:
            given = dict(zip([*(info.name for info in self._inputs), *weights], parameters))
            for name, array in self.weights.items():
                if name not in given:
                    given[name] = context.emit(relax.const(array, array.dtype.name))
            typed = {name: Typed(context.widened(x), dtype_of(x)) for name, x in given.items()}
            results.extend(self._results(context, typed))
            return results

        module = context.write_main(convert)
        outputs = [_info(name, result) for name, result in zip(self._outputs, results)]
        module["main"] = module["main"].with_attrs(
            {
                "num_input": len(self._inputs),
                "weight_names": list(weights),
                "signature": Signature.flat(self._inputs, outputs).to_json(),
                "example": dict(sizes or {}),
                "rounding": json.dumps(_rounding(self.converter.rounding) if self.weights else {}),
            }
        )
        return module, weights

    def _results(self, context: Context, given: Mapping[str, Typed]) -> list[Tensor]:
        try:
            values = self.converter.run(given, self._outputs)
            context.enter("output", "")
            tensors = [context.cast(context.tensor(x.value), x.dtype) for x in values]
        except Refused as refusal:
            raise UnsupportedOperatorError({f"an output {refusal}": [""]}) from None
        if self.converter.missing:
            raise UnsupportedOperatorError(dict(self.converter.missing))
        return list(map(context.emit_output, tensors))


def _weights(model: onnx.ModelProto, outputs: Sequence[str]) -> dict[str, np.ndarray]:
    read = {name for node in needed_nodes(model.graph.node, outputs) for name in names_read(node)}
    weights = {}
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in read):
        try:
            array = array_of(tensor)
        except Refused:  # the node that reads it is named
            continue
        if array.size > _MOST_IN_A_SETTING and array.dtype != "int64":
            weights[tensor.name] = array
    return weights


def _parameters(inputs: Sequence[TensorInfo], weights: Mapping[str, np.ndarray]) -> list[relax.Var]:
    sizes = {n: tvm.ir.Var(n, "int64") for x in inputs for n in x.shape if isinstance(n, str)}
    types = {x.name: ([sizes.get(str(n), n) for n in x.shape], x.dtype) for x in inputs}
    types |= {name: (list(array.shape), array.dtype.name) for name, array in weights.items()}
    return [relax.Var(name, relax.TensorType(*kind)) for name, kind in types.items()]


def _info(name: str, result: Tensor) -> TensorInfo:
    shape = (n if isinstance(n, int) else size_text(n) or "?" for n in shape_of(result))
    return TensorInfo(name, tuple(shape), dtype_of(result))


def _rounding(by_layer: Mapping[str, str]) -> dict[str, str]:
    """As the PyTorch frontend notes it: a layer that the file has in 16 bits may round as much."""
    narrow = {layer: dtype for layer, dtype in by_layer.items() if dtype in HALF_FLOATS}
    dtypes = set(by_layer.values())
    return {"": dtypes.pop()} if narrow and len(dtypes) == 1 else narrow and dict(by_layer)
