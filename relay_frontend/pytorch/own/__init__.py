"""Users' operators in PyTorch: what stands for them in a trace, with shapes and gradients."""
