"""The facts about a GPU that tiles are worked out from."""

from dataclasses import dataclass

from tvm.target import Target

WARP = 32
MOST_BLOCKS = 2**31 - 1
_BLOCK = 256  # threads: enough to hide latency, and few enough to leave each 255 registers
_SHARED_BYTES = 48 * 1024  # more would have to be dynamic shared memory
# A target does not say how many multiprocessors it has. These are the A100's and the H100's.
_MULTIPROCESSORS = {"sm_80": 108, "sm_90": 132, "sm_90a": 132}
_TYPICAL_MULTIPROCESSORS = 80


@dataclass(frozen=True)
class Gpu:
    block: int  # the threads that a rule should give a block: a power of two, at least a warp
    shared_bytes: int
    multiprocessors: int
    features: frozenset[str]  # the architectures whose instructions it has

    @staticmethod
    def of(target: Target) -> "Gpu":
        attrs = target.attrs
        threads = min(_BLOCK, attrs["max_num_threads"], attrs.get("max_threads_per_block", _BLOCK))
        shared = min(_SHARED_BYTES, attrs.get("max_shared_memory_per_block", _SHARED_BYTES))
        count = _MULTIPROCESSORS.get(str(attrs["arch"]), _TYPICAL_MULTIPROCESSORS)
        number = int(str(attrs["arch"]).removeprefix("sm_").rstrip("af"))
        features = frozenset(f"sm_{older}" for older in range(number + 1))
        return Gpu(1 << (int(threads).bit_length() - 1), int(shared), count, features)
