"""A kit that checks and times the CUDA kernels on a machine that has only PyTorch and a GPU."""
