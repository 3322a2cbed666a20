"""Complex numbers in TIR: single ones, or a vector of them."""

from dataclasses import dataclass
from typing import NamedTuple

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import Code
from topi_ext.language.sizes import Size, as_index
from topi_ext.scalars.arithmetic import constant


@dataclass(frozen=True)
class Complex:
    """Its arithmetic is spelled with TIR's nodes, which fold nothing away."""

    real: Expr
    imaginary: Expr

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(tirx.Add(self.real, other.real), tirx.Add(self.imaginary, other.imaginary))

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(tirx.Sub(self.real, other.real), tirx.Sub(self.imaginary, other.imaginary))

    def __mul__(self, other: "Complex") -> "Complex":
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        real = tirx.Sub(tirx.Mul(a, c), tirx.Mul(b, d))
        return Complex(real, tirx.Add(tirx.Mul(a, d), tirx.Mul(b, c)))

    def scaled(self, factor: Expr) -> "Complex":
        return Complex(tirx.Mul(self.real, factor), tirx.Mul(self.imaginary, factor))

    def plus_i_times(self, other: "Complex") -> "Complex":
        return Complex(tirx.Sub(self.real, other.imaginary), tirx.Add(self.imaginary, other.real))

    def minus_i_times(self, other: "Complex") -> "Complex":
        return Complex(tirx.Add(self.real, other.imaginary), tirx.Sub(self.imaginary, other.real))


class Place(NamedTuple):
    """Where the two parts of a number lie."""

    memory: tirx.Buffer
    real: Size
    imaginary: Size


@dataclass(frozen=True)
class Table:
    """All the real parts, and then all the imaginary ones."""

    memory: tirx.Buffer
    size: Size

    def __getitem__(self, index: Size) -> Place:
        return Place(self.memory, index, self.size + index)


@dataclass(frozen=True)
class Lanes:
    """The numbers that one step works on: neighbours in a line, or one from each of some lines."""

    code: Code
    dtype: str
    count: int = 1
    first_line: Size = 0  # in its block
    are_lines: bool = False

    def load(self, place: Place, stride: Size = 1) -> Complex:
        parts = (tirx.BufferLoad(place.memory, [self._indices(i, stride)]) for i in place[1:])
        return self.named(Complex(*parts))

    def store(self, place: Place, value: Complex, stride: Size = 1) -> None:
        for index, part in ((place.real, value.real), (place.imaginary, value.imaginary)):
            self.code.add(tirx.BufferStore(place.memory, part, [self._indices(index, stride)]))

    def shared(self, place: Place) -> Complex:
        """One number, in every lane."""
        parts = (self._spread(self.code.load(place.memory, i)) for i in place[1:])
        return self.named(Complex(*parts))

    def entry(self, place: Place) -> Complex:
        """From a table with a number for each position in a line."""
        return self.shared(place) if self.are_lines else self.load(place)

    def number(self, value: float | Expr) -> Expr:
        return self._spread(constant(value, self.dtype))

    def named(self, value: Complex) -> Complex:
        return Complex(self.code.named(value.real), self.code.named(value.imaginary))

    def conjugate(self, value: Complex) -> Complex:
        return Complex(value.real, tirx.Mul(value.imaginary, self.number(-1)))

    def narrowed(self, value: Complex) -> Complex:
        dtype = self.dtype if self.count == 1 else f"{self.dtype}x{self.count}"
        return Complex(value.real.astype(dtype), value.imaginary.astype(dtype))

    def _spread(self, value: Expr) -> Expr:
        return value if self.count == 1 else tirx.Broadcast(value, self.count)

    def _indices(self, first: Size, stride: Size) -> Expr:
        start = as_index(first)
        return start if self.count == 1 else tirx.Ramp(start, as_index(stride), self.count)
