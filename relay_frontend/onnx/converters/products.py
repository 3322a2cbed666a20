"""Matrix products, `Einsum` and attention."""

from collections import Counter

from relay_frontend.importing import products, reducing
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.onnx.context import Context, Declined, check_same_dtype, converts
from relay_frontend.op import matmul, movement
from topi_ext.language.sizes import is_one

Labelled = tuple[Tensor, str]  # a letter for each axis


@converts("MatMul")
def multiply(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
    check_same_dtype(a, b)
    if not rank_of(a) or not rank_of(b):
        raise ValueError("it cannot multiply a scalar")
    return products.matmul(ctx, a, b)


@converts("Gemm")
def gemm(
    ctx: Context,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    check_same_dtype(a, b, c)
    if rank_of(a) != 2 or rank_of(b) != 2:
        raise Declined("of more than matrices")
    x = ctx.permute(a, (1, 0)) if transA else a
    weight = b if transB else ctx.permute(b, (1, 0))
    if alpha == beta == 1:
        return products.linear(ctx, x, weight, c)
    real = ctx.dtype if ctx.dtype.startswith("float") else "float64"
    result = ctx.apply("mul", products.linear(ctx, x, weight, None), alpha, dtype=real)
    if c is not None and beta:
        result = ctx.apply("add", result, ctx.apply("mul", c, beta, dtype=real), dtype=real)
    return ctx.cast(result)


@converts("Einsum")
def einsum(ctx: Context, *operands: Tensor, equation: str) -> Tensor:
    check_same_dtype(*operands)
    terms, result = _letters(equation, list(map(rank_of, operands)))
    pending = [_without_repeats(ctx, pair) for pair in zip(operands, terms, strict=True)]
    total = pending.pop(0)
    while pending:
        other = pending.pop(0)
        total = _contracted(ctx, total, other, result + "".join(term for _, term in pending))
    return _arranged(ctx, _summed(ctx, total, result), result)


def _letters(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Of each operand and of the result. Each axis under an ellipsis gets a Greek one."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    dots = "".join(chr(ord("α") + i) for i in range(max(spare)))  # noqa: RUF001
    terms = [term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, spare)]
    counts = Counter("".join(terms))
    once = sorted(letter for letter, count in counts.items() if count == 1 and letter not in dots)
    result = result.replace("...", dots) if arrow else dots + "".join(once)
    fits = list(map(len, terms)) == ranks and given.count(",") == len(ranks) - 1
    if not (fits and all(map(str.isalpha, counts)) and Counter(result) <= Counter(set(counts))):
        raise ValueError(f"{equation!r} does not fit operands with {ranks} dimensions")
    return terms, result


def _without_repeats(ctx: Context, operand: Labelled) -> Labelled:
    x, term = operand
    for letter in (letter for letter, count in Counter(term).items() for _ in range(count - 1)):
        pair = term.index(letter), term.rindex(letter)
        others = [axis for axis in range(len(term)) if axis not in pair]
        x = ctx.emit(movement.diagonal(ctx.permute(x, [*others, *pair]), offset=0))
        term = "".join(term[axis] for axis in others) + letter
    return x, term


def _summed(ctx: Context, operand: Labelled, kept: str) -> Labelled:
    x, term = operand
    if axes := [axis for axis, letter in enumerate(term) if letter not in kept]:
        x = reducing.reduce(ctx, x, "sum", axes, keepdims=False)
    return x, "".join(letter for letter in term if letter in kept)


def _arranged(ctx: Context, operand: Labelled, order: str) -> Tensor:
    return ctx.permute(operand[0], list(map(operand[1].index, order)))


def _contracted(ctx: Context, left: Labelled, right: Labelled, kept: str) -> Labelled:
    left, right = _summed(ctx, left, kept + right[1]), _summed(ctx, right, kept + left[1])
    batch = "".join(x for x in left[1] if x in right[1] and x in kept)
    depth = "".join(x for x in left[1] if x not in kept)
    rows, columns = (
        "".join(x for x in side[1] if x not in batch + depth) for side in (left, right)
    )
    own, other = (dict(zip(term, shape_of(x))) for x, term in (left, right))
    sizes = other | {x: size for x, size in own.items() if not is_one(size) or x not in other}

    def matrices(operand: Labelled, first: str, second: str) -> Tensor:
        x = _arranged(ctx, operand, batch + first + second)
        leading = shape_of(x)[: len(batch)]
        x = ctx.expand(x, [*leading, *(sizes[letter] for letter in first + second)])
        sides = (ctx.product(sizes[letter] for letter in side) for side in (first, second))
        return ctx.reshape(x, [*leading, *sides])

    result = products.matmul(ctx, matrices(left, rows, depth), matrices(right, depth, columns))
    term = batch + rows + columns
    return ctx.reshape(result, [sizes[letter] for letter in term]), term


@converts("Attention")
def attention(
    ctx: Context,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *caches: Tensor | None,
    scale: float | None = None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    **others: float,
) -> Tensor:
    """Its rarer forms are left to the standard's own function."""
    plain = {"softcap": 0, "qk_matmul_output_mode": 0, "softmax_precision": 1}
    plain |= {"left_window_size": -1, "right_window_size": -1}
    if caches or any(ctx.wanted[1:]) or not others.items() <= plain.items():
        raise Declined
    is_packed = rank_of(query) == 3

    def by_head(x: Tensor, heads: int) -> Tensor:
        *rows, width = shape_of(x)
        return ctx.permute(
            ctx.reshape(x, (*rows, heads, ctx.simplify(width // heads))), (0, 2, 1, 3)
        )

    if is_packed:
        query, key, value = map(by_head, (query, key, value), (q_num_heads, *[kv_num_heads] * 2))
    batch, heads, queries, depth = shape_of(query)
    is_whole = mask is None or ctx.same(shape_of(mask)[-1], shape_of(key)[2])
    if not (is_whole and isinstance(depth, int) and ctx.same(heads, shape_of(key)[1])):
        raise Declined
    scale = depth**-0.5 if scale is None else scale
    result = ctx.emit(matmul.attention(query, key, value, mask, scale, bool(is_causal)))
    if not is_packed:
        return result
    width = ctx.product([heads, shape_of(result)[-1]])
    return ctx.reshape(ctx.permute(result, (0, 2, 1, 3)), (batch, queries, width))
