"""The layers of a network: convolution, pooling, norms, attention and resampling."""
