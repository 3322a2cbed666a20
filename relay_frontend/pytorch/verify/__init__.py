"""The comparison of a compiled model with PyTorch."""
