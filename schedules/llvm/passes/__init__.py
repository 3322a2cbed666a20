"""Rewrites of the TIR that the rules for CPUs wrote."""
