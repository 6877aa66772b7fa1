"""Products of matrices, convolutions and Fourier transforms."""
