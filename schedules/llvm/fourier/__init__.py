"""Fourier transforms on a CPU: lines side by side in the lanes, and the way in and out of them."""
