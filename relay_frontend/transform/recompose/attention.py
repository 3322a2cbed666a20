"""Two matrix products with a softmax between, whose scores then never reach memory."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from relay_frontend.graph.ir import Value
from relay_frontend.op import matmul, movement, normalization
from relay_frontend.transform.recompose.matching import (
    NO_TRIPLE,
    Match,
    Term,
    fits_in,
    is_number,
    same_shape,
)
from topi_ext.language.sizes import Shape


def swapped_axes(match: Match, result: Value) -> Value | None:
    """PyTorch's exporter merges the keys' leading axes to transpose them, which would copy them."""
    back = match.made_by(result, movement.reshape)
    swap = back and match.made_by(back.inputs[0], movement.permute)
    there = swap and match.made_by(swap.inputs[0], movement.reshape)
    if not (swap and there and tuple(swap.options["axes"]) == (0, 2, 1)):
        return None
    (x,) = there.inputs
    if len(x.shape) < 3 or not same_shape(x.shape[-2:], swap.inputs[0].shape[1:]):
        return None
    order = _last_two_swapped(x)
    fits = same_shape([x.shape[axis] for axis in order], result.shape)
    return match.permuted(x, order) if fits else None


def attention(match: Match, result: Value) -> Value | None:
    mixing = match.made_by(result, matmul.matmul)
    return _attention(match, *mixing.inputs) if mixing else None


def transposed_attention(match: Match, result: Value) -> Value | None:
    """As attention over a map's pixels is written: the values times the weights' transpose."""
    mixing = match.made_by(result, matmul.matmul)
    swap = mixing and match.made_by(mixing.inputs[1], movement.permute)
    if not (mixing and swap and match.is_private(swap.outputs[0])):
        return None
    order = _last_two_swapped(result)
    if list(swap.options["axes"]) != order:
        return None
    found = _attention(match, swap.inputs[0], match.permuted(mixing.inputs[0], order))
    return found and match.permuted(found, order)


def _attention(match: Match, weights: Value, value: Value) -> Value | None:
    shares = _without_nan(match, weights) or weights
    softmax = match.made_by(shares, normalization.softmax)
    if not (softmax and match.is_private(weights)) or softmax.options["log"]:
        return None
    (scores,) = softmax.inputs
    if softmax.options["axis"] != len(scores.shape) - 1 or not match.is_private(scores):
        return None
    shape = scores.shape
    scores, filling = _before_filling(match, scores)
    found = _scaled_product(match, scores)
    if not found or not fits_in(value.shape[:-2], shape[:-2]):
        return None
    scale, product, terms = found
    masks = [*terms, *filling[:1]]
    if not (
        same_shape(product.outputs[0].shape, shape) and all(fits_in(x.shape, shape) for x in masks)
    ):
        return None
    factors = [_without_scale(match, x) for x in product.inputs]
    (_, query), (_, keys) = factors
    scale *= math.prod(number for number, _ in factors)
    if not 2**-32 < abs(scale) < 2**32:  # it is now applied elsewhere, where it must not overflow
        return None
    options: dict[str, Any] = {"nan_rows": "nan" if shares is weights else "zero"}
    if filling:
        flags, fill, is_hidden = filling
        options["keep"] = match.apply("logical_not", flags, dtype="bool") if is_hidden else flags
        options["fill"] = fill
    mask = functools.reduce(functools.partial(match.apply, "add"), terms) if terms else None
    key = match.permuted(keys, _last_two_swapped(keys))
    return match.emit(matmul.attention, query, key, value, mask, scale, **options)


def _last_two_swapped(x: Value) -> list[int]:
    *leading, rows, columns = range(len(x.shape))
    return [*leading, columns, rows]


def _without_nan(match: Match, weights: Value) -> Value | None:
    """`p`, if they are `where(isnan(p), 0, p)`."""
    test, zero, shares = match.operands(weights, "where") or NO_TRIPLE
    is_guard = is_number(zero) and zero == 0 and match.argument(test, "isnan") is shares
    return shares if is_guard and match.are_private(weights, test, shares) else None


def _before_filling(match: Match, scores: Value) -> tuple[Value, tuple[Any, ...]]:
    """With the flags, the number that takes a score's place, and whether a true flag hides it."""
    flags, *arms = match.operands(scores, "where") or NO_TRIPLE
    for is_hidden, (kept, fill) in enumerate((arms, arms[::-1])):
        is_plain = isinstance(flags, Value) and flags.dtype == "bool" and is_number(fill)
        if is_plain and isinstance(kept, Value) and match.is_private(kept):
            return kept, (flags, float(fill), is_hidden)
    return scores, ()


def _scaled_product(
    match: Match, scores: Term, depth: int = 3
) -> tuple[float, Any, list[Value]] | None:
    """A number, a matrix product's node, and up to `depth` tensors that are added to them."""
    scale, factors = match.factors(scores)
    if len(factors) == 1 and (node := match.made_by(factors[0], matmul.matmul)):
        return (scale, node, []) if match.is_private(factors[0]) else None
    if not (depth and isinstance(scores, Value) and match.is_private(scores)):
        return None
    for inner, term in match.either_way(scores, "add"):
        if isinstance(term, Value) and (found := _scaled_product(match, inner, depth - 1)):
            return *found[:2], [*found[2], term]
    for inner, term, shape in _added_in_another_shape(match, scores):
        if found := _scaled_product(match, inner, depth - 1):
            spread = match.emit(movement.expand, term, shape)
            return *found[:2], [*found[2], match.emit(movement.reshape, spread, scores.shape)]
    return None


def _added_in_another_shape(match: Match, scores: Value) -> Iterator[tuple[Value, Value, Shape]]:
    """Swin adds its windows' masks so. It yields the scores before, the term, and that shape."""
    back = match.made_by(scores, movement.reshape)
    if not (back and match.is_private(total := back.inputs[0])):
        return
    for inner, term in match.either_way(total, "add"):
        there = match.made_by(inner, movement.reshape)
        if there and isinstance(term, Value) and match.is_private(inner):
            is_whole = same_shape(there.outputs[0].shape, total.shape)
            if is_whole and same_shape(there.inputs[0].shape, scores.shape):
                missing = [1] * (len(total.shape) - len(term.shape))
                term = match.emit(movement.reshape, term, [*missing, *term.shape])
                yield there.inputs[0], term, total.shape


def _without_scale(match: Match, x: Value) -> tuple[float, Value]:
    number, factors = match.factors(x)
    is_scaled = len(factors) == 1 and isinstance(factors[0], Value)
    return (number, factors[0]) if is_scaled else (1.0, x)
