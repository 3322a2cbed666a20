"""Layers whose operands have 8 or 16 bits, and the rounding that leads to and from them."""
