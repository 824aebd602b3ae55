"""Products and decompositions of matrices, computed out of core."""
