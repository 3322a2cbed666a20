"""A few rows of a chain of stages, as a kernel within a kernel, with memory of its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tvm_ffi
from tvm import te, tirx
from tvm.ir import Call, Expr, Var
from tvm.sym import detect_linear_equation
from tvm.target import Target

from schedules.kernel.access import uses
from schedules.kernel.inlining import bind_axes
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import InnerNest, Nest
from schedules.kernel.writer import Kernel
from topi_ext.language.expressions import is_read
from topi_ext.language.matching import is_declared_by
from topi_ext.language.sizes import Shape, Size, greatest, least, same, shape_of, simplified
from topi_ext.language.stage import (
    Key,
    Role,
    in_slices,
    in_strips,
    key_of,
    note,
    role_of,
    stage,
    stages_of,
)

_KEPT = (Role.PRODUCT, Role.TABLE, Role.SCATTER)  # the roles that a part has as the whole does
_DIVISIBLE = (None, *_KEPT, Role.PADDING, Role.IM2COL, Role.PERMUTE, Role.STRIPS)
_NOTES = ("batch_axes", "groups", "has_small_pairs", "indexed_axes")


def is_advice(tensor: te.Tensor) -> bool:
    """Whether `tensor` is a mere copy of a formula, with the advice to work it out in parts."""

    def declare(source: te.Tensor) -> te.Tensor:
        axis = note(tensor, "axis")
        return in_strips(source, note(tensor, "axes")) if axis is None else in_slices(source, axis)

    is_copy = is_declared_by(tensor, Role.STRIPS, declare)
    return is_copy and isinstance(tensor.op.input_tensors[0].op, te.ComputeOp)


class Span(NamedTuple):
    start: Size
    length: Size


class Strip:
    """The stages under `nest`, declared again for a span of each of its leading axes.

    An input that is read at just the index of such an axis is narrowed to the same span. A table
    that windows slide over is narrowed to all that they reach, so neighbouring strips overlap.
    """

    def __init__(self, nest: Nest, spans: Sequence[Span]) -> None:
        self._nest = nest
        self._outer_spans = spans
        self._spans = list(spans)
        self._copies: dict[tuple[Key, tuple[tuple[int, int], ...]], te.Tensor] = {}
        self.overlap = 0.0  # the work that two strips both do, in rows of the result
        cut = (a for a, span in enumerate(spans) if not same(span.length, nest.shape[a]))
        narrowed = {axis: axis for axis in cut}
        self.result = self._copy(nest.stage.op.input_tensors[0], narrowed)

    @property
    def stages(self) -> list[te.Tensor]:
        return list(self._copies.values())

    def write(self, knobs: Knobs) -> None:
        target = Target({**self._nest.kernel.target.export(), "num-cores": 1})

        def locate(at: Shape) -> Shape:
            spans = self._outer_spans
            return [*(span.start + i for span, i in zip(spans, at)), *at[len(spans) :]]

        _InnerKernel(self, self._nest.kernel, target, knobs).write(self._nest, locate)

    def _copy(self, tensor: te.Tensor, narrowed: Mapping[int, int]) -> te.Tensor:
        """`narrowed` maps axes of `tensor` to the numbers of their spans."""
        key = key_of(tensor), tuple(narrowed.items())
        if key in self._copies:
            return self._copies[key]
        spans = {axis: self._spans[number] for axis, number in narrowed.items()}
        shape = [spans[a].length if a in spans else n for a, n in enumerate(shape_of(tensor))]
        is_divisible = (
            isinstance(tensor.op, te.ComputeOp)
            and tensor.op.num_outputs == 1
            and key_of(tensor) not in self._nest.kernel.memory
            and role_of(tensor) in _DIVISIBLE
            and not (role_of(tensor) == Role.PRODUCT and tensor.ndim - 1 in narrowed)
            and not any(axis in narrowed for axis in note(tensor, "indexed_axes", ()))
        )

        def element(*at: Expr) -> Expr:
            whole = [spans[axis].start + i if axis in spans else i for axis, i in enumerate(at)]
            return self._formula(tensor, narrowed, at, whole) if is_divisible else tensor(*whole)

        role = role_of(tensor) if is_divisible else None
        notes = {name: note(tensor, name) for name in _NOTES if is_divisible}
        kept = Role(role) if role in _KEPT else None
        self._copies[key] = stage(shape, element, tensor.op.name, kept, **notes)
        return self._copies[key]

    def _formula(
        self, tensor: te.Tensor, narrowed: Mapping[int, int], at: Shape, whole: Shape
    ) -> Expr:
        names = bind_axes(tensor.op.axis, whole)
        axes = tensor.op.axis

        def on_call(call: Call, mutator: Any) -> Expr:
            if not is_read(call):
                return mutator.default_mutate(call)
            source, *index = call.args
            follows = {
                place: axis
                for place, i in enumerate(index)
                for axis in narrowed
                if i.same_as(axes[axis].var) and same(source.shape[place], tensor.shape[axis])
            }
            numbers = {place: narrowed[axis] for place, axis in follows.items()}
            own = [
                at[follows[p]] if p in follows else mutator.mutate(i) for p, i in enumerate(index)
            ]
            is_pending = key_of(source) not in self._nest.kernel.memory
            for place in range(len(index)) if role_of(source) == Role.TABLE and is_pending else ():
                if place not in follows and (span := self._reach(tensor, narrowed, call, place)):
                    numbers[place] = len(self._spans)
                    self._spans.append(span)
                    own[place] -= span.start
            return (self._copy(source, numbers) if numbers else source)(*own)

        rewrites = [(Call, on_call), (Var, lambda var, _: names.get(var, var))]
        return tvm_ffi.structural_mutate(tensor.op.body[0], rewrites)

    def _reach(
        self, tensor: te.Tensor, narrowed: Mapping[int, int], read: Call, place: int
    ) -> Span | None:
        """Of a window's reads along one axis, shifted where it would stick out of their source."""
        source, *index = read.args
        size = shape_of(source)[place]
        taps = {k.var: k.dom for k in tensor.op.reduce_axis if uses(index[place], [k.var])}
        for axis, number in narrowed.items():
            names = [tensor.op.axis[axis].var, *taps]
            *steps, offset = map(simplified, detect_linear_equation(index[place], names) or [0])
            ends = [simplified(n) for dom in taps.values() for n in (dom.min, dom.extent)]
            start, length = self._spans[number]
            is_static = all(isinstance(n, int) for n in (*steps, offset, *ends, size, length))
            if len(steps) != 2 or not is_static or min(steps) < 1 or ends[0]:
                continue
            stride, dilation = steps
            window = (ends[1] - 1) * dilation + 1
            self.overlap = max(self.overlap, window / stride - 1)
            length = min((length - 1) * stride + window, size)
            first = greatest(least(start * stride + offset, size - length), 0)
            if not isinstance(first, int):
                first = self._nest.kernel.code.let(first, size - length + 1)
            return Span(first, length)
        return None


class _InnerKernel(Kernel):
    """What does not depend on the strip is left to the outer kernel, which works it out once."""

    def __init__(self, strip: Strip, outer: Kernel, target: Target, knobs: Knobs) -> None:
        rules = {name: rule for name, rule in outer.rules.items() if name != Role.STRIPS}
        super().__init__([strip.result], target, rules, knobs)
        self.code = outer.code
        self._outer = outer
        self._own = set(map(key_of, strip.stages))
        self._is_ours: dict[Key, tuple[te.Tensor, bool]] = {}

    def write(self, outer: Nest, locate: Callable[[Shape], Shape]) -> None:
        last: list[tirx.Stmt] = []
        with self.code.in_one_thread(), self.code.aside(last):
            self.apply_rules(InnerNest.of(self.nest_for(self._outputs[0]), outer, locate))
        for statement in [*self._top, *last]:
            self.code.add(statement)

    def is_inlined(self, tensor: te.Tensor) -> bool:
        return super().is_inlined(tensor) if self._owns(tensor) else self._outer.is_inlined(tensor)

    def stored(self, tensor: te.Tensor) -> tirx.Buffer:
        if self._owns(tensor):
            return super().stored(tensor)
        with self.code.in_one_thread(False):
            return self._outer.stored(tensor)

    def _takes_epilogue(self, stage: te.Tensor) -> bool:
        return self._owns(stage) and super()._takes_epilogue(stage)

    def _owns(self, tensor: te.Tensor) -> bool:
        if key_of(tensor) not in self._is_ours:  # the tensor is kept, so that its key stays its own
            is_ours = not self._own.isdisjoint(map(key_of, stages_of([tensor])))
            self._is_ours[key_of(tensor)] = tensor, is_ours
        return self._is_ours[key_of(tensor)][1]
