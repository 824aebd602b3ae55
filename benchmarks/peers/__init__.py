"""The same methods in plain NumPy, SciPy and scikit-learn. None imports Lexwalk."""
