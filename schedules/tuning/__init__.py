"""Searching the rules' knobs by measurement."""
