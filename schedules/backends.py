"""What each kind of target supplies."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import tvm
from tvm import tirx
from tvm.target import Target

from schedules import cuda, llvm
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Rule
from schedules.patterns.arithmetic import Arithmetic, LayerSizes
from schedules.patterns.product import PanelFormat, Product
from topi_ext.language.implementations import Implementation, Offer


class Backend(Protocol):
    @property
    def RULES(self) -> Mapping[str, Rule]: ...

    @property
    def STORES_ROWS(self) -> bool:
        """Whether a product first stores what its rows are gathered from, as a padded image."""

    def panel_format(self, product: Product, target: Target, knobs: Knobs) -> PanelFormat:
        """How a constant matrix should be packed."""

    def rank_implementations(
        self, offer: Offer[Any], plain: Product, target: Target
    ) -> Sequence[Implementation[Any]]:
        """Those that can run, the default first. `plain` is the product of the plain formula."""

    def arithmetics(self, layer: LayerSizes, target: Target) -> Sequence[Arithmetic]:
        """The ways in which it can multiply that layer, float32 among them."""

    def cache_bytes(self, target: Target) -> tuple[int, int] | None:
        """Of one core's own cache and of all of them, if kernels can work in strips that fit it."""

    def probes(self, target: Target) -> dict[str, tirx.PrimFunc]:
        """The kernels by which a saved model measures its machine."""

    def lowering_passes(self) -> Sequence[tvm.transform.Pass]:
        """From the loops that the rules write to loops that TVM's code generator takes."""


BACKENDS: dict[str, Backend] = {"llvm": llvm, "cuda": cuda}


def backend_of(target: Target) -> Backend:
    return BACKENDS[target.kind.name]
