"""Tuning logs, and the records that a build takes from them."""
