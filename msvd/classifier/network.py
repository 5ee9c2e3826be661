"""Small neural networks, as plain arrays. scikit-learn trains them, and NumPy applies them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# A value far outside what training saw counts as this many standard deviations.
_FARTHEST = 5


class Layer(NamedTuple):
    weights: np.ndarray  # (output, input)
    biases: np.ndarray  # (output,)


class Scaling(NamedTuple):
    """The mean and the standard deviation of each feature."""

    mean: np.ndarray
    deviation: np.ndarray

    def apply(self, features: np.ndarray) -> np.ndarray:
        """Standard scores (feature, point). An unknown feature is taken to be the mean."""
        scores = (features - self.mean[:, None]) / self.deviation[:, None]
        scores[~np.isfinite(scores)] = 0
        return scores.clip(-_FARTHEST, _FARTHEST, out=scores)


@dataclass(frozen=True)
class Ensemble:
    """Perceptrons with rectified hidden layers, whose probabilities are averaged."""

    scaling: Scaling
    networks: list[list[Layer]]

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """Of each class (class, point), from features (feature, point)."""
        scores = self.scaling.apply(features)
        return np.mean([probabilities(layers, scores) for layers in self.networks], axis=0)


def probabilities(layers: list[Layer], values: np.ndarray) -> np.ndarray:
    """One network's answer (class, point) to standard scores (feature, point)."""
    for layer in layers:
        values = layer.weights @ values
        values += layer.biases[:, None]
        if layer is not layers[-1]:
            np.maximum(values, 0, out=values)
    odds = np.exp(values - values.max(axis=0))
    return odds / odds.sum(axis=0)
