"""Checks of what `torch.export` assumes and does not guard."""
