"""The PyTorch frontend: the only part of the package that imports torch."""

import warnings

from relay_frontend.extras import naming_extras

with naming_extras():
    import torch

_NEWEST_TESTED = "2.14"


def _release(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]


if _release(torch.__version__) > _release(_NEWEST_TESTED):
    warnings.warn(
        f"topi-ext is tested with torch up to {_NEWEST_TESTED}, and this is {torch.__version__}; "
        f"check each model with `verify`, or install 'torch=={_NEWEST_TESTED}.*'",
        stacklevel=2,
    )
