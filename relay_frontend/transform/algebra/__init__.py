"""Passes that reorder linear steps so that they take less arithmetic. Only rounding changes."""
