"""Trained vectors: queries and vector files, without the training dependencies."""
