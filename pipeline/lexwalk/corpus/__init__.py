"""Converts corpus files to token ids and a vocabulary."""
