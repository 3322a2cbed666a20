"""The kinds of element type, by their names."""

# They only hold numbers: arithmetic is in float32. NumPy knows the first from ml_dtypes, which TVM
# imports.
HALF_FLOATS = ("bfloat16", "float16")


def is_float_type(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat"))


def arithmetic_type(dtype: str) -> str:
    """The type in which values of `dtype` are added and multiplied."""
    return "float32" if dtype in HALF_FLOATS else dtype
