"""Searching the rules' knobs by measurement, and the logs that keep what was found."""
