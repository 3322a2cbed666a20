"""A library's functions on TVM's virtual machine."""

from typing import Any

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import Preparation
from schedules.host import threads
from schedules.host.loading import load_library
from schedules.host.statuses import without_statuses

CPU = (1, 0)  # DLPack's device type and index
NAIVE_ALLOCATOR, POOLED_ALLOCATOR = 1, 2  # TVM's AllocatorType


def new_vm(library: Any, device: tuple[int, int], allocator: int) -> Any:
    vm = library["vm_load_executable"]()
    host = () if device == CPU else (*CPU, allocator)  # where it works out sizes
    vm["vm_initialization"](*device, allocator, *host)
    return vm


def lend(array: np.ndarray) -> Any:
    return arrays.to_tvm(arrays.for_kernels(array))


def prepared_weights(preparation: Preparation) -> tuple[np.ndarray, ...]:
    """Run `prepare` once, on this machine's CPU."""
    weights = preparation.weights
    library = load_library(preparation.library)
    prepare = new_vm(library, CPU, NAIVE_ALLOCATOR)["prepare"]
    results = threads.run(lambda: prepare([lend(weight) for weight in weights], None, None, None))
    results = without_statuses(list(results), preparation.faults, arrays.from_tvm)
    # A weight that needs no preparing comes back as it is, and is still the caller's.
    lent = {weight.ctypes.data for weight in weights}
    views = map(arrays.from_tvm, results)
    return tuple(view.copy() if view.ctypes.data in lent else view for view in views)
