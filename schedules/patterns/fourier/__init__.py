"""The fast Fourier transform, for any length. A target supplies the loops, as a `Lines`."""
