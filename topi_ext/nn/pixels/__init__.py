"""Images of 8-bit pixels, resized in the fixed point of Pillow and PyTorch, level for level."""
