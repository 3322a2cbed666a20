"""The axis of a formula that suits a vector's lanes, as channels do, and stages that have it last.

Such an axis runs through the stages untouched: it decides no branch and no other index.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from tvm import te, tirx
from tvm.ir import Call, Expr, Var

from schedules.kernel.access import uses
from schedules.kernel.code import nodes_in
from schedules.kernel.inlining import is_branch
from schedules.restating.redeclaring import redeclared, reductions, results_of, with_parts
from topi_ext.language.expressions import is_read
from topi_ext.language.stage import Key, key_of, stages_of
from topi_ext.tensor.movement import inverse, view

Order = tuple[int, ...]

_FEWEST_LANES = 4


@dataclass(frozen=True)
class Lanes:
    axes: Mapping[Key, int]  # of each tensor that has it
    loops: Mapping[Key, Var]  # of each stage that runs along it, for its results or for its terms

    @classmethod
    def through(
        cls, outputs: Sequence[te.Tensor], tensor: te.Tensor, axis: int, given: Container[Key] = ()
    ) -> "Lanes | None":
        """Those that hold this axis of `tensor`, if it suits them. `given` stages are inputs."""
        size = tensor.shape[axis]
        stages = [s for s in stages_of(outputs) if isinstance(s.op, te.ComputeOp)]
        stages = [stage for stage in stages if key_of(stage) not in given]
        if not isinstance(size, tirx.IntImm) or size.value < _FEWEST_LANES:
            return None
        reads = {key_of(stage): _reads_of(stage.op) for stage in stages}
        axes, loops = {key_of(tensor): axis}, dict[Key, Var]()
        count = 0
        while count < (count := len(axes) + len(loops)):
            for stage in stages:
                _spread(stage, reads[key_of(stage)], axes, loops)
        is_untouched = (_is_untouched(s, reads[key_of(s)], axes, loops) for s in stages)
        return cls(axes, loops) if loops and all(is_untouched) else None

    def order_of(self, tensor: te.Tensor) -> Order | None:
        last = self.axes.get(key_of(tensor))
        return None if last is None else (*(a for a in range(tensor.ndim) if a != last), last)

    def order_of_all(self, outputs: Sequence[te.Tensor], leader: te.Tensor) -> Order | None:
        """One for them all, if they agree. A sum over an image's channels is an image too."""
        image = self.order_of(leader) if self.axes[key_of(leader)] == 1 else None
        orders = {self.order_of(x) or (image if x.ndim == leader.ndim else None) for x in outputs}
        return orders.pop() if len(orders) == 1 else None


def with_lanes_last(
    outputs: Sequence[te.Tensor], lanes: Lanes, image: Order | None, given: Container[Key]
) -> tuple[list[te.Tensor], list[Var]]:
    """The same values from stages that have the lanes innermost, and those stages' lanes.

    A stage that sums the lanes away takes the order `image`, if it has that many axes.
    """

    def change(old: te.Tensor, op: te.ComputeOp) -> list[te.Tensor] | None:
        if key_of(old) in given:
            return None
        order = lanes.order_of(old) or (image if image and len(image) == old.ndim else None)
        body = op.body[0]
        if isinstance(body, tirx.Reduce) and (
            terms := _lanes_last(body, lanes.loops.get(key_of(old)))
        ):
            op = with_parts(
                op, body=reductions(body, terms, body.condition, body.source, body.init)
            )
        order = order or tuple(range(old.ndim))
        op = with_parts(op, axis=[op.axis[axis] for axis in order])
        return [view(result, inverse(order)) for result in results_of(op)]

    return redeclared(outputs, change), list(lanes.loops.values())


def _lanes_last(reduction: tirx.Reduce, lane: Var | None) -> list[tirx.IterVar]:
    """Its axes, or none if their order matters."""
    loops = [k.var for k in reduction.axis]
    is_ragged = any(uses(k.dom.min + k.dom.extent, loops) for k in reduction.axis)
    is_known = isinstance(reduction.combiner.result[0], tirx.Add | tirx.Max | tirx.Min)
    if lane is None or is_ragged or len(reduction.source) > 1 or not is_known:
        return []
    return sorted(reduction.axis, key=lambda k: k.var.same_as(lane))


def _reads_of(op: te.ComputeOp) -> list[Call]:
    return [call for body in op.body for call in nodes_in(body, Call) if is_read(call)]


def _spread(
    stage: te.Tensor, reads: Sequence[Call], axes: dict[Key, int], loops: dict[Key, Var]
) -> None:
    """From any tensor that has the lanes to the loop that reads along them, and back."""
    key, op = key_of(stage), stage.op
    if key in axes:
        loops.setdefault(key, op.axis[axes[key]].var)
    for source, *index in (read.args for read in reads):
        if key not in loops and key_of(source) in axes:
            along = index[axes[key_of(source)]]
            fitting = [
                a for a in (*op.axis, *op.reduce_axis) if _is_long(a) and _follows(along, a.var)
            ]
            if fitting:
                loops[key] = fitting[-1].var
        for place, i in enumerate(index if key in loops else ()):
            if _follows(i, loops[key]):
                axes.setdefault(key_of(source), place)
    for place, axis in enumerate(op.axis if key in loops else ()):
        if axis.var.same_as(loops[key]):
            axes.setdefault(key, place)


def _is_untouched(
    stage: te.Tensor, reads: Sequence[Call], axes: Mapping[Key, int], loops: Mapping[Key, Var]
) -> bool:
    if (lane := loops.get(key_of(stage))) is None:
        return True
    for source, *index in (read.args for read in reads):
        for place, i in enumerate(index):
            if uses(i, [lane]) and not (place == axes.get(key_of(source)) and _follows(i, lane)):
                return False
    calls = (call for body in stage.op.body for call in nodes_in(body, Call))
    tests = [call.args[0] for call in calls if is_branch(call)]
    tests += [k.dom.min + k.dom.extent for k in stage.op.reduce_axis]
    tests += [body.condition for body in stage.op.body if isinstance(body, tirx.Reduce)]
    return not any(uses(test, [lane]) for test in tests)


def _is_long(axis: tirx.IterVar) -> bool:
    return isinstance(axis.dom.extent, tirx.IntImm) and axis.dom.extent.value >= _FEWEST_LANES


def _follows(index: Expr, loop: Var) -> bool:
    """Whether `index` is `loop` plus something that does not depend on it."""
    if not uses(index, [loop]):
        return False
    if isinstance(index, tirx.Cast):
        return _follows(index.value, loop)
    if isinstance(index, tirx.Add | tirx.Sub):
        is_first, is_second = uses(index.a, [loop]), uses(index.b, [loop])
        if is_first != is_second and (is_first or isinstance(index, tirx.Add)):
            return _follows(index.a if is_first else index.b, loop)
    return bool(index.same_as(loop))
