"""Fit networks to examples, each on three quarters of the cloud and scored on the other quarter."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import jaccard_score, precision_recall_fscore_support
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.neural_network import MLPClassifier

from msvd.classifier.feature_set import FeatureSet
from msvd.classifier.model import Label, Model
from msvd.classifier.network import Ensemble, Layer, Scaling, probabilities
from msvd.errors import InputError
from msvd.kernels.parallel import one_blas_thread

_FOLDS, _BLOCKS = 4, 32
_ROWS_FOR_BLOCKS = 4000
_HIDDEN, _BATCH, _RATE, _PENALTY = (96, 48), 256, 0.003, 0.1
_NEGLIGIBLE = 1e-6
# Few examples take more rounds, to make up this many steps.
_ROUNDS, _MOST_ROUNDS, _LEAST_STEPS = 14, 100, 600
# Coordinates tie a model to one place, so they must raise the mean IoU by this much.
_WORTH_COORDINATES = 0.05


@dataclass(frozen=True)
class Examples:
    """A sample of labelled points, in an order that does not depend on the input's."""

    table: np.ndarray  # (feature, example)
    #: Where the examples lie, in a few axes.
    places: np.ndarray
    #: Each example's index into `classes`.
    targets: np.ndarray
    classes: tuple[Label, ...]
    #: The points of each class in the whole cloud.
    counts: np.ndarray

    @property
    def stand_for(self) -> np.ndarray:
        """How many points of each class one example stands for."""
        return self.counts / np.bincount(self.targets)


def fit_model(examples: Examples, features: FeatureSet, seed: int) -> Model:
    """Train a model. It keeps the `features`' coordinates only if they help on held-out blocks."""
    # Matrices this small gain nothing from threads, and their number would change the last digits.
    with one_blas_thread():
        folds = _spatial_folds(examples, seed)
        if not features.coordinates:
            return _fit(examples, features, folds, seed)
        placed = _fit(examples, features, folds, seed)
        shapes = replace(examples, table=examples.table[: -features.n_axes])
        plain = _fit(shapes, replace(features, coordinates=False), folds, seed)
    gain = placed.scores["iou"].mean() - plain.scores["iou"].mean()
    return placed if gain > _WORTH_COORDINATES else plain


def _spatial_folds(examples: Examples, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Neighbours share most of their features, so whole blocks are held out, not single points."""
    places = examples.places - np.median(examples.places, axis=0)
    some = np.unique(places[:: 1 + len(places) // _ROWS_FOR_BLOCKS], axis=0)
    if len(some) < _FOLDS:
        raise InputError("The labelled points lie in too few places to test a model. Label more.")
    blocks = KMeans(min(_BLOCKS, len(some)), random_state=seed % 2**32).fit(some).predict(places)
    return list(StratifiedGroupKFold(_FOLDS).split(places, examples.targets, blocks))


def _fit(
    examples: Examples, features: FeatureSet, folds: list[tuple[np.ndarray, np.ndarray]], seed: int
) -> Model:
    scaling = _scaling(examples.table, features.n_axes * features.coordinates)
    values, targets = scaling.apply(examples.table), examples.targets
    # Halfway between equal classes, which floods the rare ones, and true shares, which loses them.
    prior = np.log(examples.stand_for).astype(np.float32) / 2
    networks, predicted = [], np.empty_like(targets)
    for number, (seen, held_out) in enumerate(folds):
        random = np.random.RandomState(np.random.PCG64([seed, number]))
        *hidden, last = _train(values.T[seen], targets[seen], len(prior), random)
        networks.append([*hidden, Layer(last.weights, last.biases + prior)])
        predicted[held_out] = probabilities(networks[-1], values[:, held_out]).argmax(axis=0)
    return Model(
        features, examples.classes, Ensemble(scaling, networks), _scores(examples, predicted)
    )


def _scaling(table: np.ndarray, n_coordinates: int) -> Scaling:
    known = (row[np.isfinite(row)].astype(float) for row in table)
    mean, deviation = np.array([(v.mean(), v.std()) if len(v) else (0, 0) for v in known]).T
    if n_coordinates:  # one scale for all, or an axis that hardly varies would count as much
        deviation[-n_coordinates:] = np.sqrt(np.mean(deviation[-n_coordinates:] ** 2))
    # A feature that varies only by rounding must not be blown up.
    return Scaling(mean.astype(np.float32), np.maximum(deviation, 0.01).astype(np.float32))


def _train(
    rows: np.ndarray, targets: np.ndarray, n_classes: int, random: np.random.RandomState
) -> list[Layer]:
    """The mean of the weights over the later rounds, which is steadier than their last state."""
    batch = min(_BATCH, len(rows))
    network = MLPClassifier(
        _HIDDEN, alpha=_PENALTY, batch_size=batch, learning_rate_init=_RATE, random_state=random
    )
    rounds = int(np.clip(_LEAST_STEPS * batch // len(rows), _ROUNDS, _MOST_ROUNDS))
    states = []
    with warnings.catch_warnings():
        # scikit-learn turns Ctrl-C into this warning, and would carry on.
        warnings.filterwarnings("error", "Training interrupted")
        for number in range(rounds):
            network.partial_fit(rows, targets, classes=np.arange(n_classes))
            if number >= rounds - _ROUNDS // 2:
                states.append([array.copy() for array in network.coefs_ + network.intercepts_])
    means = [np.mean(arrays, axis=0) for arrays in zip(*states, strict=True)]
    # Unused weights decay to subnormal numbers, which processors multiply many times more slowly.
    means = [np.where(np.abs(array) < _NEGLIGIBLE, 0, array) for array in means]
    weights, biases = means[: len(network.coefs_)], means[len(network.coefs_) :]
    if n_classes == 2:  # scikit-learn gives only the log-odds of the second
        weights[-1], biases[-1] = np.pad(weights[-1], ((0, 0), (1, 0))), np.pad(biases[-1], (1, 0))
    return [Layer(np.ascontiguousarray(w.T), b) for w, b in zip(weights, biases, strict=True)]


def _scores(examples: Examples, predicted: np.ndarray) -> pd.DataFrame:
    """Weighted, so that they are those of the whole cloud and not of the balanced sample."""
    truth = examples.targets
    options = {"sample_weight": examples.stand_for[truth], "average": None, "zero_division": np.nan}
    precision, recall, *_ = precision_recall_fscore_support(truth, predicted, **options)
    iou = jaccard_score(truth, predicted, **options | {"zero_division": 0})
    columns = {"points": examples.counts, "precision": precision, "recall": recall, "iou": iou}
    return pd.DataFrame(columns, pd.Index(examples.classes, name="class")).round(4)
