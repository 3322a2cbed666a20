"""Everything that the compiler hands to the runtime, and that a saved file holds."""

from dataclasses import dataclass, field

import numpy as np

from relay_frontend.runtime.precision_table import PrecisionRecord
from relay_frontend.runtime.signature import Signature
from relay_frontend.vision.preprocessing import Preprocessing
from schedules.host.machine import Machine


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

    `library` is a shared object holding a Relax executable. Its
    `main(*inputs, weights, reserve, allocate, note_sizes)` gets memory from `slots`, and tells
    of each size that data decides. It returns a flat tuple: the outputs, then an int64
    `[position, value]` for each message in `faults`. A position that is not negative means that a
    kernel met a bad value there. If it `uses_slots`, it also takes `read_sizes`.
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
    reads_unaligned: bool = False  # whether an input need only be aligned to its elements
    name: str = "default"  # Relay's `mod_name`
    uses_slots: bool = False  # whether a GPU's `main` gets memory from the host, as a CPU's does

    @property
    def replays(self) -> bool:
        """Whether the library also has `with_graphs`, which is `main` as CUDA graphs."""
        return self.uses_slots and self.signature.is_static


@dataclass(frozen=True, eq=False)
class Preparation:
    """What makes an artifact's weights from the model's own, by folding and packing them.

    `library` has a `prepare`, which is called as `main` is, but with no inputs and no host.
    """

    library: bytes = field(repr=False)
    weights: tuple[np.ndarray, ...] = field(repr=False)  # what `prepare` takes
    names: tuple[str, ...]  # of those in the model; a constant of the graph's own has ""
    faults: tuple[str, ...]
