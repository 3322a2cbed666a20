"""Anything that PyTorch can run, as an exported program. `program.capture` is the way in."""
