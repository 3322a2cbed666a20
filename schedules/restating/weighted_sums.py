"""A sum of products with a weight, in a user's formula, as the rows and the matrix of a layer."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from tvm import te, tirx
from tvm.ir import Call, Expr

from schedules.kernel.access import uses
from schedules.kernel.code import nodes_in, substituted
from schedules.kernel.inlining import bind_axes, is_branch
from schedules.kernel.nest import is_reduction
from schedules.patterns.product import is_plain_sum
from topi_ext.language.expressions import dtype_of, is_read
from topi_ext.language.sizes import as_index, same
from topi_ext.language.stage import Key, key_of, stages_of


@dataclass(frozen=True)
class WeightedSum:
    stage: te.Tensor
    weight: int  # among the candidates
    weight_axes: tuple[int, ...]  # that of the columns, then those of the terms
    column: int  # the stage's axis
    factor: Expr  # what the weight multiplies
    terms: Sequence[tirx.IterVar]  # the longest last, as channels lie

    @classmethod
    def under(
        cls,
        outputs: Sequence[te.Tensor],
        candidates: Sequence[te.Tensor],
        inputs: Sequence[te.Tensor],
    ) -> "WeightedSum | None":
        """The first whose weight is one of `candidates`, read whole by the loops themselves."""
        places = {key_of(tensor): place for place, tensor in enumerate(candidates)}
        earlier = set(map(key_of, stages_of(inputs)))
        for stage in (
            s for s in stages_of(outputs) if is_reduction(s) and key_of(s) not in earlier
        ):
            term = _with_guard_inside(stage.op.body[0].source[0], places)
            if not (
                is_plain_sum(stage) and isinstance(term, tirx.Mul) and dtype_of(term) == "float32"
            ):
                continue
            for factor, read in ((term.a, term.b), (term.b, term.a)):
                place = places.get(key_of(read.args[0])) if is_read(read) else None
                if place is not None and (found := cls._of(stage, factor, read, place)):
                    return found
        return None

    @classmethod
    def _of(cls, stage: te.Tensor, factor: Expr, read: Expr, place: int) -> "WeightedSum | None":
        weight, *index = read.args

        def axis_of(loop: tirx.IterVar) -> int | None:
            whole = (a for a, i in enumerate(index) if i.same_as(loop.var))
            axis = next(whole, None)
            return axis if axis is not None and same(weight.shape[axis], loop.dom.extent) else None

        if not all(isinstance(k.dom.extent, tirx.IntImm) for k in stage.op.reduce_axis):
            return None
        terms = sorted(stage.op.reduce_axis, key=lambda k: int(k.dom.extent))
        for column, loop in enumerate(stage.op.axis):
            axes = [axis for each in (loop, *terms) if (axis := axis_of(each)) is not None]
            if len(axes) == len(terms) + 1 == weight.ndim and not uses(factor, [loop.var]):
                return cls(stage, place, tuple(axes), column, factor, terms)
        return None

    @property
    def is_plain(self) -> bool:
        """Whether the GEMM core can gather its rows as it goes."""
        if not is_read(self.factor):
            return False
        stages = (s for s in stages_of([self.factor.args[0]]) if isinstance(s.op, te.ComputeOp))
        formulas = [self.factor, *(stage.op.body[0] for stage in stages)]
        indices = (i for formula in formulas for read in _reads_in(formula) for i in read.args[1:])
        return not any(map(_reads_in, indices))

    def rows(self) -> te.Tensor:
        """Its axes are the stage's but for the columns, and then the terms'."""
        loops = [a for place, a in enumerate(self.stage.op.axis) if place != self.column]
        loops += self.terms
        shape = [as_index(loop.dom.extent) for loop in loops]
        return te.compute(shape, lambda *at: substituted(self.factor, bind_axes(loops, at)), "rows")


def _reads_in(formula: Expr) -> list[Call]:
    return list(filter(is_read, nodes_in(formula, Call)))


def _with_guard_inside(term: Expr, weights: Container[Key]) -> Expr:
    """A product or else 0, as a factor or else 0, times the weight."""
    if is_branch(term) and isinstance(term.args[1], tirx.Mul):
        test, product, other = term.args
        for factor, read in ((product.a, product.b), (product.b, product.a)):
            is_zero = isinstance(other, tirx.FloatImm) and not other.value
            if is_zero and is_read(read) and key_of(read.args[0]) in weights:
                return tirx.Mul(tirx.if_then_else(test, factor, other), read)
    return term
