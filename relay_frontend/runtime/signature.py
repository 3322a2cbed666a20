"""What a compiled model takes and returns, and the check of a call's shapes against it."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from relay_frontend.runtime import structure
from relay_frontend.runtime.expression import evaluate, names_in
from schedules.host import typed_json

MOST_AXES = 64  # NumPy's
_MOST_SIZES_TRIED = 4096  # for an error's advice, which must not take long


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A size that is text is symbolic: for an input, the symbol's name."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str

    def __post_init__(self) -> None:
        if len(self.shape) > MOST_AXES:
            raise ValueError(
                f"{self.name!r} has {len(self.shape)} axes, "
                f"but an input or output may have at most {MOST_AXES}"
            )

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{shape_text(self.shape)}"

    def check(self, shape: Sequence[int], dtype: str) -> None:
        """Raise unless an input has this dtype and these static sizes."""
        if dtype != self.dtype:
            raise TypeError(f"input {self.name!r} must have dtype {self.dtype}, got {dtype}")
        if len(shape) != len(self.shape) or any(
            isinstance(dim, int) and dim != size for dim, size in zip(self.shape, shape)
        ):
            raise ValueError(
                f"input {self.name!r} must have shape {shape_text(self.shape)}, "
                f"got {shape_text(shape)}"
            )


@dataclass(frozen=True)
class Condition:
    """A boolean expression over the symbols that every call must satisfy, and why."""

    expression: str
    message: str

    def holds(self, sizes: Mapping[str, int]) -> bool:
        try:
            return bool(evaluate(self.expression, sizes))
        except ZeroDivisionError:
            return False

    def refusal(self, sizes: Mapping[str, int], origins: Mapping[str, str]) -> str:
        values = ", ".join(
            f"{name} = {size}" + (f" ({origins[name]})" if name in origins else "")
            for name, size in sizes.items()
        )
        return f"{self.message}: {self.expression} does not hold for {values}"


@dataclass(frozen=True)
class Signature:
    """Flat inputs and outputs, how they nest, and the sizes that the code is valid for.

    `input_structure` comes from `structure.describe_call` and `output_structure` from
    `structure.describe`. `ranges` holds a symbol's least and greatest value, both included.
    `found_sizes` names the sizes that data decides, in the order in which a run finds them,
    and `late_conditions` are those that involve them.
    """

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    input_structure: structure.Tree
    output_structure: structure.Tree
    ranges: dict[str, tuple[int, int | None]] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    found_sizes: tuple[str, ...] = ()
    late_conditions: tuple[Condition, ...] = ()

    @classmethod
    def flat(cls, inputs: Iterable[TensorInfo], outputs: Iterable[TensorInfo]) -> "Signature":
        """Tensors taken in order; one output is returned bare, and several in a tuple."""

        def is_tensor(value: object) -> bool:
            return isinstance(value, TensorInfo)

        inputs, outputs = tuple(inputs), tuple(outputs)
        call, _ = structure.describe_call(inputs, {}, [info.name for info in inputs], is_tensor)
        result, _ = structure.describe(outputs[0] if len(outputs) == 1 else outputs, is_tensor)
        return cls(inputs, outputs, call, result)

    @property
    def is_static(self) -> bool:
        sizes = (size for info in self.inputs for size in info.shape)
        return not self.found_sizes and all(isinstance(size, int) for size in sizes)

    def renamed(self, names: Sequence[str]) -> "Signature":
        """With new names for inputs that go by position. Any other signature stays as it is."""
        own = [info.name for info in self.inputs]
        call = self.input_structure
        is_flat = own == call["keys"] == call["positional"][: len(names)]
        if not is_flat or len(names) != len(own) or set(names) == set(own):
            return self
        inputs = tuple(dataclasses.replace(i, name=name) for i, name in zip(self.inputs, names))
        call = Signature.flat(inputs, self.outputs).input_structure
        return dataclasses.replace(self, inputs=inputs, input_structure=call)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Signature":
        return typed_json.convert(json.loads(text), cls)

    def check(self, given: Sequence[tuple[Sequence[int], str]]) -> dict[str, int]:
        """The value of each symbol in a call with these shapes and dtypes, if it is a valid one."""
        if len(given) != len(self.inputs):
            raise TypeError(f"the model takes {len(self.inputs)} tensors, but got {len(given)}")
        sizes: dict[str, int] = {}
        origins: dict[str, str] = {}
        for info, (shape, dtype) in zip(self.inputs, given):
            info.check(shape, dtype)
            for axis, (dim, size) in enumerate(zip(info.shape, shape)):
                if isinstance(dim, str):
                    place = f"axis {axis} of input {info.name!r}"
                    origins.setdefault(dim, place)
                    if sizes.setdefault(dim, size) != size:
                        raise ValueError(
                            f"{place} is {size}, but must equal {origins[dim]}, "
                            f"which is {sizes[dim]}"
                        )
        self._check_sizes(sizes, origins)
        return sizes

    def add_found(self, sizes: dict[str, int], found: Sequence[int]) -> None:
        """Add to `sizes` the next ones that a run has found, and check what can now be checked."""
        names = [name for name in self.found_sizes if name not in sizes][: len(found)]
        sizes.update(zip(names, found, strict=True))
        for condition in self.late_conditions:
            needed = names_in(condition.expression)
            if (
                needed <= sizes.keys()
                and not needed.isdisjoint(names)
                and not condition.holds(sizes)
            ):
                values = {name: sizes[name] for name in sorted(needed)}
                origins = {
                    name: _found_origin(sizes[name]) for name in needed & {*self.found_sizes}
                }
                raise ValueError(condition.refusal(values, origins))

    def _check_sizes(self, sizes: dict[str, int], origins: dict[str, str]) -> None:
        for symbol, size in sizes.items():
            low, high = self.ranges.get(symbol, (0, None))
            if size < low or (high is not None and size > high):
                raise ValueError(
                    f"{origins[symbol]} is {size}, but must be {_range_text(low, high)}"
                )
        for condition in self.conditions:
            if not condition.holds(sizes):
                refusal = condition.refusal(sizes, origins)
                raise ValueError(refusal + self._least_allowed(condition, sizes, origins))

    def _least_allowed(
        self, broken: Condition, sizes: dict[str, int], origins: dict[str, str]
    ) -> str:
        """The range of a size that is too small, where the conditions on it alone give one."""
        names = names_in(broken.expression)
        if len(names) != 1:
            return ""
        (name,) = names
        own = [c for c in self.conditions if names_in(c.expression) == names]
        low, high = self.ranges.get(name, (0, None))
        tried = range(low, min(_MOST_SIZES_TRIED, high or _MOST_SIZES_TRIED) + 1)
        least = next((n for n in tried if all(c.holds({name: n}) for c in (broken, *own))), 0)
        return (
            f"; {origins[name]} must be {_range_text(least, high)}" if least > sizes[name] else ""
        )


def _found_origin(size: int) -> str:
    return "a size that data decides" + ", which is never broadcast" * (size == 1)


def _range_text(low: int, high: int | None) -> str:
    return f"at least {low}" if high is None else f"from {low} to {high}"


def shape_text(shape: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"
