"""Photographs into a model, and its detections drawn on them. It needs no TVM."""
