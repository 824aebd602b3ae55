"""Stratified stochastic gradient descent over pairs of a word and a context."""
