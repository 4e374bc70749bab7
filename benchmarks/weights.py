"""The five weights, N x K, over which the means of `Linear` are taken."""

SHAPES = [(4096, 4096), (14336, 4096), (4096, 14336), (8192, 8192), (28672, 8192)]
