"""Each class's positive and negative images, and correlation suppression."""

import numpy as np

from wsod.data.dataset import TaggedSet


def image_labels(data: TaggedSet) -> np.ndarray:
    """y, [N, C]: 1 with the tag, 0 with only difficult objects of the class, and else -1."""
    labels = np.full((len(data.images), len(data.classes)), -1, np.int8)
    for own, image in zip(labels, data.images, strict=True):
        own[list(image.unsure)] = 0
        own[list(image.tags)] = 1
    return labels


def correlations(labels: np.ndarray) -> np.ndarray:
    """Eq. 5, [C, C]. Row c has each class's share of the other tags on c's positive images."""
    tagged = (labels > 0).astype(np.float64)
    together = tagged.T @ tagged
    np.fill_diagonal(together, 0)
    return together / together.sum(axis=1, keepdims=True).clip(min=1)


def with_correlated_negatives(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Algorithm 1. Negatives that are not drawn get the label 0. If none is drawn, all stay."""
    sampled = labels.copy()
    for own, shares in zip(sampled.T, correlations(labels), strict=True):
        negative = own < 0
        drawn = np.zeros_like(negative)
        for other in np.flatnonzero(shares):
            candidates = np.flatnonzero(negative & (labels[:, other] > 0))
            drawn[random.permutation(candidates)[: round(shares[other] * negative.sum())]] = True
        if drawn.any():
            own[negative & ~drawn] = 0
    return sampled
