"""Tuning records that were measured for this package. They apply wherever their target matches."""
