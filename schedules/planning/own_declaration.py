"""A user's declaration, which the compiler restates as it calls it."""

import hashlib
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tvm import te

from schedules.planning.arguments import arguments_for
from schedules.planning.computation import formula_text
from schedules.records.spelling import Options
from schedules.restating.bounds import Checked, with_checked_reads
from schedules.restating.hoisting import with_tables
from schedules.restating.lanes import Lanes, Order, with_lanes_last
from schedules.restating.masked_reads import with_masked_reads
from schedules.restating.merged_axes import unmerged
from schedules.restating.usual_forms import in_usual_forms
from topi_ext.language.sizes import shape_of
from topi_ext.language.stage import key_of, noting_stages, stages_of
from topi_ext.tensor.movement import inverse, permute, reshape, view

# Options that the passes add, under names that no parameter can have.
LAYOUT = "#layout"  # a `Layout`
SCHEDULED = "#scheduled"  # the kind of target whose own schedule it takes

_DIGITS = 16  # of a digest

Schedule = Callable[[Any, Any], object]  # (TVM's schedule, knobs)


class Layout(NamedTuple):
    leader: int  # the input, and its `axis`, that the lanes run through
    axis: int
    inputs: tuple[Order | None, ...]  # their orders in memory
    results: Order | None
    merged: int | None  # the result's axis that is taken as two


@dataclass(frozen=True, eq=False)
class OwnDeclaration:
    """Called as `compute` is, with those options besides."""

    name: str
    compute: Callable[..., Any]
    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    names: Sequence[str] = ()  # of its inputs, where its parameters' are not the user's
    only: int | None = None  # the place of the one result to give, if the others are not needed

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.compute)

    def __call__(self, *args: Any, **kwargs: Any) -> list[te.Tensor]:
        return self.checked(*args, **kwargs).reporting()

    def checked(self, *args: Any, **kwargs: Any) -> Checked:
        call, layout = self._bound(args, kwargs)
        inputs = [tensor for _, tensor in _tensors_of(call)]
        names = dict(zip(map(key_of, inputs), self.input_names(call)))
        with noting_stages() as ours:
            declared = self.formula(call)
            ours |= {key_of(stage): stage for stage in stages_of(inputs)}
            outputs = in_usual_forms(declared, ours, keeps_stages=SCHEDULED in kwargs)
            if layout is None:
                return with_checked_reads(outputs, self.name, names, ours)
            outputs = outputs if layout.merged is None else [unmerged(outputs, layout.merged)]
            lanes = Lanes.through(outputs, inputs[layout.leader], layout.axis, ours)
            assert lanes, "the layout was chosen from this very formula"
            outputs, loops = with_lanes_last(outputs, lanes, layout.results, ours)
            checked = with_checked_reads(outputs, self.name, names, ours)
        outputs = with_masked_reads(with_tables(checked.outputs, loops), loops)
        if (order := layout.results) and layout.merged is not None:
            outputs = [reshape(outputs[0], [shape_of(declared[0])[axis] for axis in order])]
        elif order:
            outputs = [view(output, order) for output in outputs]
        return replace(checked, outputs=outputs)

    def input_names(self, call: inspect.BoundArguments) -> Sequence[str]:
        return self.names or [name for name, _ in _tensors_of(call)]

    def layout_for(
        self, call: inspect.BoundArguments, leader: int, axes: Sequence[int]
    ) -> Layout | None:
        """With the first of these `axes` of that input that suits a vector's lanes, if any does."""
        inputs = [tensor for _, tensor in _tensors_of(call)]
        with noting_stages() as ours:
            declared = self.formula(call)
        if ours or any(isinstance(stage.op, te.ExternOp) for stage in stages_of(declared)):
            return None
        declared = in_usual_forms(declared, (), keeps_stages=False)
        splits = {axis: unmerged(declared, axis) for axis in range(declared[0].ndim)}
        ways = {None: declared} | {axis: [x] for axis, x in splits.items() if x is not None}
        for axis, (merged, outputs) in itertools.product(axes, ways.items()):
            if lanes := Lanes.through(outputs, inputs[leader], axis):
                if merged is None:
                    order = lanes.order_of_all(outputs, inputs[leader])
                else:
                    order = (*(a for a in range(declared[0].ndim) if a != merged), merged)
                return Layout(leader, axis, tuple(map(lanes.order_of, inputs)), order, merged)
        return None

    def digest(self, *args: Any, **kwargs: Any) -> str:
        """Of its formulas, for placeholders that lie as the options say."""
        text = formula_text(self.formula(self._bound(args, kwargs)[0]))
        return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]

    def _bound(
        self, args: Sequence[Any], kwargs: Options
    ) -> tuple[inspect.BoundArguments, Layout | None]:
        """The call of `compute` itself."""
        own = {name: value for name, value in kwargs.items() if name not in (LAYOUT, SCHEDULED)}
        call = self.__signature__.bind(*args, **own)
        layout = Layout(*kwargs[LAYOUT]) if LAYOUT in kwargs else None
        if layout:
            _replace_tensors(call, layout.inputs)
        return call, layout

    def formula(self, call: inspect.BoundArguments) -> list[te.Tensor]:
        """A result that is an input or an earlier result is copied, since each needs a buffer."""
        try:
            result = self.compute(*call.args, **call.kwargs)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"in the declaration of {self.name}: {error}") from error
        results = list(result) if isinstance(result, Sequence) else [result]
        if not results or not all(isinstance(tensor, te.Tensor) for tensor in results):
            raise TypeError(f"{self.name}: a declaration must return te.Tensors, not {result!r}")
        if any(isinstance(stage.op, te.ScanOp) for stage in stages_of(results)):
            raise ValueError(
                f"{self.name}: te.scan cannot be compiled; write a sum, or a te.extern"
            )
        results = results if self.only is None else [results[self.only]]
        taken = {key_of(tensor) for _, tensor in _tensors_of(call)}
        for place, tensor in enumerate(results):
            if key_of(tensor) in taken:
                results[place] = _copy_of(tensor)
            taken.add(key_of(tensor))
        return results


def bound_call(
    declaration: OwnDeclaration, tensors: Sequence[te.Tensor], options: Options
) -> inspect.BoundArguments:
    args, keywords = arguments_for(declaration, tensors, options)
    return declaration.__signature__.bind(*args, **keywords)


def _copy_of(tensor: te.Tensor) -> te.Tensor:
    return te.compute(tensor.shape, lambda *at: tensor(*at), "copy")


def _tensors_of(call: inspect.BoundArguments) -> list[tuple[str, te.Tensor]]:
    """In order, with their parameters' names."""
    found = []
    for name, value in call.arguments.items():
        if isinstance(value, te.Tensor):
            found.append((name, value))
        elif isinstance(value, tuple):
            found += [(f"{name}[{i}]", x) for i, x in enumerate(value) if isinstance(x, te.Tensor)]
    return found


def _replace_tensors(call: inspect.BoundArguments, orders: Sequence[Order | None]) -> None:
    """Each lies in its order, and becomes a view in the order that the formula expects."""
    views = [
        permute(tensor, inverse(order or range(tensor.ndim)))
        for (_, tensor), order in zip(_tensors_of(call), orders, strict=True)
    ]
    remaining = iter(views)

    def replaced(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(replaced, value))
        return next(remaining) if isinstance(value, te.Tensor) else value

    call.arguments.update({name: replaced(value) for name, value in call.arguments.items()})
