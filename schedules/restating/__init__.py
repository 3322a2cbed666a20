"""A user's formula, restated as ours are written: safe, with channels last, and with tables."""
