"""Rewrites of the TIR that rules wrote, which every target needs."""
