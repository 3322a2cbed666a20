"""Layer norm and group norm, with their weights."""

from collections.abc import Iterator

from relay_frontend.graph.ir import Value
from relay_frontend.op import movement, normalization
from relay_frontend.transform.recompose.matching import (
    NO_PAIR,
    NO_REDUCTION,
    Match,
    Term,
    is_number,
    same_shape,
)
from topi_ext.language.sizes import is_one, same, volume
from topi_ext.tensor.movement import inverse


def layer_norm(match: Match, result: Value) -> Value | None:
    """Over any axes: the permutations that make them the last ones cost nothing."""
    for centred, spread in _over_a_root(match, result):
        variance, eps = match.plus_number(spread)
        found = _centring(match, centred)
        if found and eps is not None and eps > 0 and _variance_of(match, variance) == found:
            x, axes = found
            order = [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes]
            normed = match.emit(
                normalization.layer_norm, match.permuted(x, order), None, None, len(axes), eps
            )
            return match.permuted(normed, inverse(order))
    return None


def _over_a_root(match: Match, result: Value) -> Iterator[tuple[Term, Term]]:
    """Each `a` and `b` for which it is `a / sqrt(b)`."""
    if operands := match.operands(result, "div"):
        yield operands[0], match.argument(operands[1], "sqrt")
    for a, factor in match.either_way(result, "mul"):
        root = match.argument(factor, "reciprocal")
        yield a, match.argument(root, "sqrt") if root else match.argument(factor, "rsqrt")


def _centring(match: Match, value: Term) -> tuple[Value, tuple[int, ...]] | None:
    """What `value` is, less its mean over which axes."""
    x, mean = match.operands(value, "sub") or NO_PAIR
    found = match.reduced(mean, "mean")
    return found if found and found[0] is x else None


def _variance_of(match: Match, value: Term) -> tuple[Value, tuple[int, ...]] | None:
    squares, axes = match.reduced(value, "mean") or _sum_over_count(match, value) or NO_REDUCTION
    a, b = match.operands(squares, "mul") or NO_PAIR
    found = _centring(match, a)
    return found if found and found[1] == axes and _centring(match, b) == found else None


def _sum_over_count(match: Match, value: Term) -> tuple[Value, tuple[int, ...]] | None:
    """As `var` with no correction comes: its divisor is `relu(count - 0)`."""
    total, divisor = match.operands(value, "div") or NO_PAIR
    count, correction = match.operands(match.argument(divisor, "relu"), "sub") or [divisor, 0]
    if (node := match.made_by(count, movement.full)) and not count.shape:
        count = node.options["value"]
    found = match.reduced(total, "sum")
    if not (found and is_number(count) and is_number(correction)):
        return None
    terms = volume(found[0].shape[axis] for axis in found[1])
    return found if isinstance(terms, int) and terms == count - correction else None


def group_norm(match: Match, result: Value) -> Value | None:
    """As exporters write it: an instance norm of each group's values, laid in a row."""
    back = match.made_by(result, movement.reshape)
    norm = back and match.made_by(back.inputs[0], normalization.group_norm)
    there = norm and match.made_by(norm.inputs[0], movement.reshape)
    if not (norm and there and match.is_private(norm.outputs[0])):
        return None
    (x,), (batch, groups, *_) = there.inputs, norm.inputs[0].shape
    fits = len(x.shape) > 2 and same_shape(x.shape, result.shape) and same(x.shape[0], batch)
    channels = x.shape[1] if fits else None
    is_by_row = norm.options["groups"] == groups and norm.options["layout"] == "NCHW"
    if not (is_by_row and isinstance(channels, int) and channels % groups == 0):
        return None

    def by_channel(vector: Value) -> Value:
        column = match.emit(movement.reshape, vector, (groups, 1))
        spread = match.emit(movement.expand, column, (groups, channels // groups))
        return match.emit(movement.reshape, spread, (channels,))

    return match.emit(
        normalization.group_norm, x, *map(by_channel, norm.inputs[1:]), **norm.options
    )


def with_affine(match: Match, result: Value) -> Value | None:
    """A layer norm takes in the weight and bias after it, so that the next layer can take it in."""
    for place, function in enumerate(("mul", "add")):
        for normed, vector in match.either_way(result, function):
            norm = match.made_by(normed, normalization.layer_norm)
            if not (norm and len(norm.inputs) == place + 1 and isinstance(vector, Value)):
                continue
            sizes = normed.shape[len(normed.shape) - norm.options["axes"] :]
            extra = len(vector.shape) - len(sizes)
            fits = same_shape(vector.shape[extra:], sizes) and all(
                map(is_one, vector.shape[:extra])
            )
            is_next = place == 0 or "weight" not in norm.options
            if (
                fits
                and is_next
                and len(result.shape) == len(normed.shape)
                and match.is_private(normed)
            ):
                parts = [
                    *norm.inputs,
                    match.emit(movement.reshape, vector, sizes) if extra else vector,
                    None,
                ]
                return match.emit(
                    normalization.layer_norm, *parts[:3], norm.options["axes"], norm.options["eps"]
                )
    return None
