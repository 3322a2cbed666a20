"""Checkpoints as training leaves them: reading one, and finding a model's weights in it."""
