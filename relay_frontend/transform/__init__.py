"""Passes over the graph, one a file. `pipeline` lists them in order."""
