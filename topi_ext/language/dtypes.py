"""The kinds of element type, by their names."""

import ml_dtypes
import numpy as np

# They only hold numbers: arithmetic is in float32. Importing ml_dtypes tells NumPy the name.
HALF_FLOATS = (np.dtype(ml_dtypes.bfloat16).name, "float16")


def is_float_type(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat"))


def arithmetic_type(dtype: str) -> str:
    """The type in which values of `dtype` are added and multiplied."""
    return "float32" if dtype in HALF_FLOATS else dtype
