"""The element types that can be compiled."""

import torch

_NAMES = ("float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")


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
    if name not in _NAMES:
        raise ValueError(f"{owner} has dtype {name}; only {', '.join(_NAMES)} can be compiled")
