"""What each kind of target supplies."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import tvm
from tvm import tirx
from tvm.target import Target

from schedules import cuda, llvm
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Rule
from schedules.patterns.product import Product


class Backend(Protocol):
    @property
    def RULES(self) -> Mapping[str, Rule]: ...

    def panel_width(self, product: Product, target: Target, knobs: Knobs) -> int:
        """How many columns wide the panels of a constant matrix should be."""

    def winograd_tiles(self, direct: Product, target: Target) -> tuple[int | None, list[int]]:
        """For a 3x3 convolution: the best Winograd tile side or None, and all that can run."""

    def cache_bytes(self, target: Target) -> tuple[int, int] | None:
        """Of one core's own cache and of all of them, if kernels can work in strips that fit it."""

    def probes(self, target: Target) -> dict[str, tirx.PrimFunc]:
        """The kernels by which a saved model measures its machine."""

    def lowering_passes(self) -> Sequence[tvm.transform.Pass]:
        """From the loops that the rules write to loops that TVM's code generator takes."""


BACKENDS: dict[str, Backend] = {"llvm": llvm, "cuda": cuda}


def backend_of(target: Target) -> Backend:
    return BACKENDS[target.kind.name]
