"""Linear layers whose rows were flattened for them."""

from relay_frontend.graph.ir import Value
from relay_frontend.op import matmul, movement
from relay_frontend.transform.recompose.matching import Match, same_shape
from topi_ext.language.sizes import is_one, same


def unflattened(match: Match, result: Value) -> Value | None:
    """With the reshape before the layer, what follows it can be its epilogue."""
    back = match.made_by(result, movement.reshape)
    layer = back and match.made_by(back.inputs[0], matmul.linear)
    if not (layer and result.shape and match.is_private(layer.outputs[0])):
        return None
    (flat,), (x, *weights) = layer.outputs, layer.inputs
    is_squeeze = same_shape(*([n for n in y.shape if not is_one(n)] for y in (flat, result)))
    if is_squeeze or not same(flat.shape[-1], result.shape[-1]):
        return None
    there = match.made_by(x, movement.reshape)
    rows = match.emit(
        movement.reshape, there.inputs[0] if there else x, (*result.shape[:-1], x.shape[-1])
    )
    return match.emit_as(layer, [rows, *weights])
