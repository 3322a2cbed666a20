"""Narrow arithmetic: how much each layer may round, and the numbers that it is rounded with."""
