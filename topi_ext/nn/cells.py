"""One step of an RNN, a GRU or an LSTM: which products it takes, and what it makes of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tvm import tirx
from tvm.ir import Expr

from topi_ext.language.expressions import let
from topi_ext.scalars import activations
from topi_ext.scalars.arithmetic import at_least, clamp, like
from topi_ext.scalars.exponential import tanh

Activation = tuple[str, *tuple[float, ...]]  # a name, and its parameters

_ACTIVATIONS: dict[str, Callable[..., Expr]] = {
    "sigmoid": activations.sigmoid,
    "tanh": tanh,
    "relu": lambda x: at_least(x, like(0, x)),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leaky_relu": activations.leaky_relu,
    "thresholded_relu": lambda x, alpha: tirx.Select(x <= alpha, like(0, x), x),
    "scaled_tanh": lambda x, alpha, beta: alpha * tanh(beta * x),
    "hard_sigmoid": lambda x, alpha, beta: clamp(alpha * x + beta, like(0, x), like(1, x)),
    "elu": lambda x, alpha: activations.elu(x, alpha, like(1, x), like(1, x)),
    "softsign": lambda x: x / (like(1, x) + tirx.abs(x)),
    "softplus": lambda x: activations.softplus(x, like(1, x), like(40, x)),
}
# By the letters of a cell's gates, sorted.
_USUAL_ACTIVATIONS: dict[str, tuple[Activation, ...]] = {
    "h": (("tanh",),),
    "nrz": (("sigmoid",), ("tanh",)),
    "fgio": (("sigmoid",), ("tanh",), ("tanh",)),
}
PEEPHOLES = "iof"


class Unit(Protocol):
    """One unit of one sequence, at one step. Gates are counted in the weights' order."""

    def given(self, gate: int) -> Expr:
        """The input's part of a gate, with the biases."""

    def product(self, gate: int) -> Expr:
        """The state's part."""

    def parameter(self, name: str, part: int = 0) -> Expr | None:
        """None if the layer has no such tensor."""

    def state(self, name: str) -> Expr:
        """As last written, but "hidden" is always that of the step before."""


class Phase(NamedTuple):
    """A product of a whole state, and then formulas for each unit, which run in their order."""

    source: str
    weights: str
    gates: range
    updates: Mapping[str, Callable[[Unit], Expr]]  # by the state that each writes


@dataclass(frozen=True)
class Cell:
    """`gates` has a letter for each, in the weights' order: "h", "rzn" or "ifgo" in PyTorch."""

    gates: str
    activations: tuple[Activation, ...] = ()  # of the gates, the candidate and the cell's state
    clip: float | None = None  # of what a gate's or the candidate's activation is given
    resets_first: bool = False  # whether a GRU resets its state, and not the state's product
    couples_gates: bool = False  # whether an LSTM forgets just as much as it takes in

    def __post_init__(self) -> None:
        if self._kind not in _USUAL_ACTIVATIONS:
            raise ValueError(f'the gates must be an order of "h", "rzn" or "ifgo": {self.gates!r}')
        if self._kind == "nrz" and self.gates[-1] != "n":
            raise ValueError(f'a GRU\'s gates must end with "n": {self.gates!r}')
        names = [name for name, *_ in self.activations]
        count = len(_USUAL_ACTIVATIONS[self._kind])
        if len(names) not in (0, count) or not set(names) <= _ACTIVATIONS.keys():
            raise ValueError(f"expected {count} activations of {list(_ACTIVATIONS)}, not {names}")

    @property
    def is_lstm(self) -> bool:
        return self._kind == "fgio"

    def phases(self, projects: bool) -> list[Phase]:
        """All units must finish one before any starts the next."""

        def first(**updates: Callable[[Unit], Expr]) -> Phase:
            return Phase("hidden", "weights", range(len(self.gates)), updates)

        if self.gates == "h":
            return [first(hidden=lambda unit: self._gate(unit, "h"))]
        if self.is_lstm and projects:
            projection = Phase("wide", "projection", range(1), {"hidden": lambda u: u.product(0)})
            return [first(cell=self._lstm_cell, wide=self._lstm_output), projection]
        if self.is_lstm:
            return [first(cell=self._lstm_cell, hidden=self._lstm_output)]
        if not self.resets_first:
            return [first(hidden=self._gru)]
        gating = first(
            reset=lambda unit: self._gate(unit, "r") * unit.state("hidden"),
            update=lambda unit: self._gate(unit, "z"),
        )
        blending = Phase("reset", "weights", range(2, 3), {"hidden": self._gru_after_reset})
        return [gating._replace(gates=range(2)), blending]

    @property
    def _kind(self) -> str:
        return "".join(sorted(self.gates))

    def _lstm_cell(self, unit: Unit) -> Expr:
        def blend(taken: Expr) -> Expr:
            kept = like(1, taken) - taken if self.couples_gates else self._gate(unit, "f")
            return kept * unit.state("cell") + taken * self._gate(unit, "g")

        return let([self._gate(unit, "i")], blend)

    def _lstm_output(self, unit: Unit) -> Expr:
        return self._gate(unit, "o") * self._activated(2, unit.state("cell"))

    def _gru(self, unit: Unit) -> Expr:
        recurrent = _with_bias(unit.product(2), unit)
        candidate = self._clipped(1, unit.given(2) + self._gate(unit, "r") * recurrent)
        return _blended(candidate, unit.state("hidden"), self._gate(unit, "z"))

    def _gru_after_reset(self, unit: Unit) -> Expr:
        candidate = self._clipped(1, unit.given(2) + _with_bias(unit.product(2), unit))
        return _blended(candidate, unit.state("hidden"), unit.state("update"))

    def _gate(self, unit: Unit, letter: str) -> Expr:
        gate = self.gates.index(letter)
        total = unit.given(gate) + unit.product(gate)
        if letter in PEEPHOLES:
            peephole = unit.parameter("peepholes", PEEPHOLES.index(letter))
            total = total if peephole is None else total + peephole * unit.state("cell")
        return self._clipped(int(letter == "g"), total)

    def _clipped(self, activation: int, x: Expr) -> Expr:
        if (bound := self.clip) is not None:
            x = let([x], lambda x: clamp(x, like(-bound, x), like(bound, x)))
        return self._activated(activation, x)

    def _activated(self, activation: int, x: Expr) -> Expr:
        name, *parameters = (self.activations or _USUAL_ACTIVATIONS[self._kind])[activation]
        return let([x], lambda x: _ACTIVATIONS[name](x, *(like(p, x) for p in parameters)))


def _with_bias(product: Expr, unit: Unit) -> Expr:
    bias = unit.parameter("candidate_bias")
    return product if bias is None else product + bias


def _blended(candidate: Expr, before: Expr, kept: Expr) -> Expr:
    return let([candidate], lambda new: (before - new) * kept + new)
