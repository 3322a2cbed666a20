"""Capturing torchvision's detectors, whose code loops and branches on data."""
