"""Functions of single elements, with PyTorch's results at NaN and infinity."""
