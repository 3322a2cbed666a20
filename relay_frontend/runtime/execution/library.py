"""A library's functions on TVM's virtual machine."""

from typing import Any

CPU = (1, 0)  # DLPack's device type and index
POOLED_ALLOCATOR = 2  # TVM's AllocatorType


def new_vm(library: Any, device: tuple[int, int], allocator: int) -> Any:
    vm = library["vm_load_executable"]()
    host = () if device == CPU else (*CPU, allocator)  # where it works out sizes
    vm["vm_initialization"](*device, allocator, *host)
    return vm
