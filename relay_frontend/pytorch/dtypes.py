"""The element types that can be compiled."""

import torch

from relay_frontend.runtime.arrays import DTYPES


def dtype_name(dtype: torch.dtype, owner: str) -> str:
    """TVM's and NumPy's name for `dtype`; `owner` says whose it is, should it be refused."""
    name = str(dtype).removeprefix("torch.")
    _check(name, owner)
    return name


def torch_dtype(name: str, owner: str) -> torch.dtype:
    _check(name, owner)
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def _check(name: str, owner: str) -> None:
    if name.startswith("complex"):
        raise ValueError(
            f"{owner} has dtype {name}, which only values inside a model may have; pass it as "
            "torch.view_as_real gives it, and restore it with torch.view_as_complex"
        )
    if name not in DTYPES:
        raise ValueError(f"{owner} has dtype {name}; only {', '.join(DTYPES)} can be compiled")
