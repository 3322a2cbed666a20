"""The PyTorch frontend: the only part of the package that imports torch."""

from relay_frontend.extras import naming_extras

with naming_extras():
    import torch  # noqa: F401
