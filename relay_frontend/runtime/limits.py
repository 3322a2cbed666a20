"""Refusing sizes whose products would wrap around in the generated code's 64 bits."""

import contextlib
import functools
from collections.abc import Mapping, Sequence

from relay_frontend.runtime.artifact import KernelInfo
from relay_frontend.runtime.expression import evaluate, names_in

MOST_BYTES = 2**48  # of one kernel's inputs and outputs: more than a process can address
_REMEMBERED_SIZES = 1024


class SizeLimit:
    def __init__(self, kernels: Sequence[KernelInfo]) -> None:
        distinct = list({kernel.bytes: kernel for kernel in kernels}.values())
        self._refusal = functools.lru_cache(_REMEMBERED_SIZES)(
            functools.partial(_refusal, distinct)
        )

    def check(self, sizes: Mapping[str, int]) -> None:
        """Raise if any kernel whose sizes are all among `sizes` is too large."""
        # Powers of two recur when the sizes do not, so the formulas are seldom worked out.
        rounded = ((name, 1 << size.bit_length()) for name, size in sizes.items())
        if self._refusal(*rounded) and (refusal := self._refusal(*sizes.items())):
            raise ValueError(refusal)


def described(kernel: KernelInfo) -> str:
    return kernel.operator + (f" (in {kernel.layer})" if kernel.layer else "")


def _refusal(kernels: Sequence[KernelInfo], *named: tuple[str, int]) -> str | None:
    sizes = dict(named)
    for kernel in (k for k in kernels if names_in(k.bytes) <= sizes.keys()):
        with contextlib.suppress(ZeroDivisionError):
            if (total := evaluate(kernel.bytes, sizes)) > MOST_BYTES:
                return (
                    f"the tensors of {described(kernel)} would take {total:,} bytes, "
                    f"and may take at most {MOST_BYTES:,}"
                )
    return None
