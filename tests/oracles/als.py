"""LexVec's eq. 5 in expectation, plus a ridge, with dense float64 matrices and exact solves."""

from dataclasses import dataclass

import numpy as np

from tests.oracles import spectral


@dataclass
class Objective:
    weights: np.ndarray
    targets: np.ndarray
    ridge: float

    @classmethod
    def from_counts(cls, counts, token_weight, negatives, smoothing, shift, ridge):
        """`token_weight` is the sum that a token with a full window adds to a row of `counts`."""
        token_counts = counts.sum(axis=1) / token_weight
        noise_distribution = counts.sum(axis=0) ** smoothing
        weights = counts + negatives * np.outer(
            token_counts, noise_distribution / noise_distribution.sum()
        )
        # The PMI of a zero cell is −∞, for any shift.
        targets = np.where(counts > 0, spectral.compute_ppmi(counts, smoothing, shift), 0)
        return cls(weights, targets, ridge)

    @property
    def transposed(self):
        return Objective(self.weights.T, self.targets.T, self.ridge)

    @property
    def ridges(self):
        return self.ridge * np.sqrt(self.weights.sum(axis=1))

    def compute_loss(self, words, contexts):
        squared_error = np.sum(self.weights * (words @ contexts.T - self.targets) ** 2)
        penalties = self.ridges @ words**2 + self.transposed.ridges @ contexts**2
        return (squared_error + penalties.sum()) / 2

    def solve_rows(self, fixed_factor):
        """The optimal rows for `fixed_factor`."""
        dim = fixed_factor.shape[1]
        outer_products = np.einsum("ci,cj->cij", fixed_factor, fixed_factor)
        ridge_terms = self.ridges[:, None, None] * np.eye(dim)
        systems = np.tensordot(self.weights, outer_products, 1) + ridge_terms
        right_sides = (self.weights * self.targets) @ fixed_factor
        return np.linalg.solve(systems, right_sides[..., None])[..., 0]

    def minimize_loss(self, dim, sweep_count):
        words = np.random.default_rng(0).standard_normal((len(self.weights), dim))
        for _ in range(sweep_count):
            contexts = self.transposed.solve_rows(words)
            words = self.solve_rows(contexts)
        return words, contexts


def downweight_counts(counts, frequencies, threshold, subsample=0):
    """Weights each word by the part of its keep probability that `subsample` has not applied."""
    shares = frequencies / frequencies.sum()
    expected, applied = (np.minimum(1, np.sqrt((t or 1) / shares)) for t in (threshold, subsample))
    weights = np.minimum(1, expected / applied)
    mean_weight = (shares * applied) @ weights / (shares @ applied)
    column_weights = np.repeat(weights, counts.shape[1] // len(weights))
    return counts * np.outer(weights, column_weights) / mean_weight
