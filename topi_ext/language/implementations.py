"""An operator lists its implementations, and whoever builds it may choose among them.

The list is made while the operator is declared, so it is the same by whatever route the operator
is reached: from a converter, or from inside a user's own declaration.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from tvm import te

Layer = TypeVar("Layer")  # an operator's checked arguments


@dataclass(frozen=True)
class Implementation(Generic[Layer]):
    """One formula for an operator. All of an operator's agree, up to rounding."""

    name: str  # as tuning records know it
    applies: Callable[[Layer], bool]
    declare: Callable[[Layer], te.Tensor]
    # If it wants its weights in another form: the options of `packing.prepare_matrix` for that.
    preparation: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Offer(Generic[Layer]):
    """The implementations that apply to one layer. The first is the plain formula."""

    layer: Layer
    implementations: Sequence[Implementation[Layer]]


Chooser = Callable[[Offer[Any]], te.Tensor]


def plainly(offer: Offer[Any]) -> te.Tensor:
    return offer.implementations[0].declare(offer.layer)


_chooser: ContextVar[Chooser] = ContextVar("chooser", default=plainly)


def implemented(layer: Layer, implementations: Sequence[Implementation[Layer]]) -> te.Tensor:
    """The layer by its plain formula, unless this is called within `choosing`."""
    return _chooser.get()(Offer(layer, [way for way in implementations if way.applies(layer)]))


@contextmanager
def choosing(chooser: Chooser) -> Iterator[None]:
    token = _chooser.set(chooser)
    try:
        yield
    finally:
        _chooser.reset(token)


@contextmanager
def noting_offers() -> Iterator[list[Offer[Any]]]:
    """The offers of all that is declared within the block, which take their plain formulas."""
    offers: list[Offer[Any]] = []

    def note(offer: Offer[Any]) -> te.Tensor:
        offers.append(offer)
        return plainly(offer)

    with choosing(note):
        yield offers
