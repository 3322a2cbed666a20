"""The parts of a saved model: its archive, and its metadata."""
