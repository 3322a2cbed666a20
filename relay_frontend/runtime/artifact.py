"""Everything that the compiler hands to the runtime, and that a saved file holds."""

from dataclasses import dataclass, field, replace

import numpy as np

from relay_frontend.runtime.precision_table import PrecisionRecord
from relay_frontend.runtime.signature import Signature
from relay_frontend.vision.preprocessing import Preprocessing
from schedules.host.machine import Machine, is_supported

_OF_THE_MODEL = ("signature", "preprocessing", "frames", "labels", "random_weights", "name")


@dataclass(frozen=True)
class KernelInfo:
    """One kernel call. `flops` and `bytes` are expressions over the signature's symbols."""

    symbol: str
    layer: str
    operator: str
    flops: str
    bytes: str


@dataclass(frozen=True, eq=False)
class Artifact:
    """A compiled model as plain data.

    docs/file-formats.md describes the `library`: version 2's if it `has_runtime`, else version 1's.
    """

    library: bytes = field(repr=False)
    weights: tuple[np.ndarray, ...] = field(repr=False)
    signature: Signature
    machine: Machine
    kernels: tuple[KernelInfo, ...]
    faults: tuple[str, ...]
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] | None = None
    random_weights: bool = False
    precision: PrecisionRecord | None = None  # None: a plain float32 build
    has_runtime: bool = False  # whether our C runtime is linked in; else it runs on TVM's
    name: str = "default"  # Relay's `mod_name`
    uses_slots: bool = False  # whether a GPU's `main` gets memory from the host, as a CPU's does
    frames: str | None = None  # "rgb" or "bgr", if its input is a uint8 (height, width, 3) frame
    others: tuple["Artifact", ...] = ()  # the same model for lesser CPUs, the best first

    @property
    def variants(self) -> tuple["Artifact", ...]:
        """One for each target, the best first. What describes the model itself is this one's."""
        shared = {name: getattr(self, name) for name in _OF_THE_MODEL}
        return tuple(replace(variant, **shared, others=()) for variant in (self, *self.others))

    def for_this_machine(self) -> "Artifact":
        """The best variant that can run here. If none can, the least, whose error says the most."""
        *better, least = self.variants
        return next((variant for variant in better if is_supported(variant.machine)), least)

    @property
    def replays(self) -> bool:
        """Whether the library also has `with_graphs`, which is `main` as CUDA graphs."""
        return self.uses_slots and self.signature.is_static


@dataclass(frozen=True, eq=False)
class Preparation:
    """What makes an artifact's weights from the model's own, by folding and packing them.

    `library` is a CPU model's, with no inputs. Its outputs are the prepared weights.
    """

    library: bytes = field(repr=False)
    weights: tuple[np.ndarray, ...] = field(repr=False)  # what `prepare` takes
    names: tuple[str, ...]  # of those in the model; a constant of the graph's own has ""
