"""A workload: what one kernel computes, as plain data."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvm import te
from tvm.ir import Var

from schedules.planning.arguments import apply, arguments_for, signature_of
from schedules.planning.own_declaration import OwnDeclaration
from schedules.records.spelling import DIGEST, Options, without_defaults
from topi_ext.language.sizes import as_index

_FREE_OPERATORS = ("reshape", "place", "in_strips", "table_of")  # names leave them out


@dataclass(frozen=True)
class Symbol:
    """A size, or a number worked out from sizes, that only the run knows."""

    name: str
    dtype: str = "int64"


@dataclass(frozen=True)
class Operand:
    shape: tuple[int | Symbol, ...]
    dtype: str
    is_constant: bool = False  # known before the run, so that it can be packed


@dataclass(frozen=True)
class Step:
    """One operator. Values are numbered: the operands first, then each step's results."""

    operator: str
    inputs: tuple[int, ...]
    options: Options
    compute: Callable[..., Any] = field(compare=False, repr=False)

    @property
    def own(self) -> OwnDeclaration | None:
        """Its declaration, if that is a user's."""
        return self.compute if isinstance(self.compute, OwnDeclaration) else None

    @property
    def defaults(self) -> Options:
        """Those of the options after its last tensor.

        An earlier option says which parameters the tensors fill: a norm with only a weight and
        one with only a bias differ in nothing but which of the two is None.
        """
        defaults: dict[str, Any] = {}
        for name, parameter in signature_of(self.compute).parameters.items():
            if name not in self.options and parameter.kind is not parameter.VAR_KEYWORD:
                defaults.clear()
            elif parameter.default is not parameter.empty:
                defaults[name] = parameter.default
        return defaults


@dataclass(frozen=True)
class Declared:
    operands: list[te.Tensor]
    scalars: list[Var]
    outputs: list[te.Tensor]


@dataclass(frozen=True)
class Workload:
    """An operator with what is fused around it. The last step's results are the outputs."""

    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    scalars: tuple[Symbol, ...] = ()  # the symbols that no operand's shape shows
    typical: Mapping[str, int] = field(default_factory=dict, compare=False)  # symbols' values

    @property
    def name(self) -> str:
        """Its operators, for people to read."""
        names = (str(step.options.get("function", step.operator)) for step in self.steps)
        return "+".join(name for name in names if name not in _FREE_OPERATORS) or "reshape"

    @property
    def identity(self) -> tuple[str, tuple[Symbol, ...]]:
        """The same for workloads that can share a kernel. `key` lacks the symbols' types."""
        return self.key, self.scalars

    @property
    def defaults(self) -> list[Options]:
        return [step.defaults for step in self.steps]

    @functools.cached_property
    def key(self) -> str:
        """JSON that is the same for two workloads just when they compute the same.

        It leaves out options at their defaults, so that a new one orphans no record.
        """
        operands = [
            [o.dtype, o.shape, "weight" if o.is_constant else "data"] for o in self.operands
        ]
        digests = self._digests() if any(step.own for step in self.steps) else {}
        steps = [
            [step.operator, step.inputs, {**step.options, **digests.get(place, {})}]
            for place, step in enumerate(self.steps)
        ]
        in_full = json.dumps({"operands": operands, "steps": steps}, default=lambda s: s.name)
        return without_defaults(in_full, self.defaults)

    def _digests(self) -> dict[int, Options]:
        """By the places of users' operators, which may be edited between a tuning and a build."""
        found: dict[int, Options] = {}

        def note(place: int, inputs: Sequence[te.Tensor], options: Options) -> None:
            if own := self.steps[place].own:
                fresh = [te.placeholder(tensor.shape, tensor.dtype) for tensor in inputs]
                args, keywords = arguments_for(own, fresh, options)
                found[place] = {DIGEST: own.digest(*args, **keywords)}

        self.declare(on_step=note)
        return found

    def declare(
        self,
        substitute: Callable[[int, te.Tensor], te.Tensor] = lambda _, t: t,
        on_step: Callable[[int, Sequence[te.Tensor], Options], None] = lambda *_: None,
    ) -> Declared:
        """The declaration, over `substitute(position, placeholder)` for each operand."""
        variables: dict[Symbol, Var] = {}

        def resolved(value: Any) -> Any:
            if isinstance(value, Symbol):
                return variables.setdefault(value, Var(value.name, value.dtype))
            return tuple(map(resolved, value)) if isinstance(value, tuple) else value

        operands = [
            te.placeholder([as_index(size) for size in resolved(o.shape)], o.dtype, f"input{i}")
            for i, o in enumerate(self.operands)
        ]
        values = [substitute(i, operand) for i, operand in enumerate(operands)]
        results: list[te.Tensor] = []
        for place, step in enumerate(self.steps):
            options = {name: resolved(value) for name, value in step.options.items()}
            inputs = [values[i] for i in step.inputs]
            on_step(place, inputs, options)
            results = apply(step.compute, inputs, options)
            values += results
        return Declared(operands, [resolved(symbol) for symbol in self.scalars], results)
