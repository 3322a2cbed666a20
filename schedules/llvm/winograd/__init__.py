"""The parts of Winograd's convolution on a CPU: its cost, its transforms and its guard."""
