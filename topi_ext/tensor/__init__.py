"""Operators on any tensor: movement, reduction, indexing, sorting and matrix products."""
