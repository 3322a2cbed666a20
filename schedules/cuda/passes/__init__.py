"""Rewrites of the TIR that the rules for GPUs wrote."""
