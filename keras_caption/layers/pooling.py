"""Statistics of training photos that give none of them away. They are all that a model keeps."""

from __future__ import annotations

import numpy as np

FEWEST_IN_A_GROUP = 16

_SAME_PICTURE, _SAME_SHOT = 0.995, 0.9  # cosines; the second is measured from the photos' mean
_REFINEMENTS = 8
# After 300 photos of Flickr8k, this takes in 93% of its other photos and 15% of ImageNet's.
_NEARLY, _LEAST_LIKENESS = 0.8, 0.2
_NEIGHBOURS = 24
_SHARE_TOWARD_NEIGHBOURS = 0.3  # of a stand-in's distance from its mean


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def groups_of(photos: np.ndarray) -> list[np.ndarray]:
    """Unit vectors `[photos, channels]` in groups of similar ones. Too few give no group.

    Copies and bursts count once, as their mean would be the picture itself.
    """
    if len(photos) < FEWEST_IN_A_GROUP:
        return []
    apart = unit(photos - photos.mean(axis=0))
    same = (photos @ photos.T > _SAME_PICTURE) | (apart @ apart.T > _SAME_SHOT)
    distinct = photos[~np.tril(same, -1).any(axis=1)]
    return _divided(distinct) if len(distinct) >= FEWEST_IN_A_GROUP else []


def group_means(photos: np.ndarray) -> np.ndarray:
    """`[groups, channels]`. The more a group's photos differ, the shorter is its mean."""
    means = [group.mean(axis=0) for group in groups_of(photos)]
    return np.array(means, np.float32).reshape(-1, photos.shape[1])


def boundary(group: np.ndarray) -> np.ndarray:
    """`[channels]`: a photo is like the group's if its product with this exceeds 1."""
    total = group.sum(axis=0)
    usual = np.mean(np.sum(group * unit(total - group), axis=1))  # of each against the others
    return (unit(total) / (_NEARLY * max(usual, _LEAST_LIKENESS))).astype(np.float32)


def stand_ins(means: np.ndarray, count: int) -> np.ndarray:
    """`[count, channels]`: random unit vectors, spread around each mean as its photos were.

    Photos of a group differ mostly in the ways that set the groups near it apart.
    """
    random = np.random.default_rng(0)
    own = np.arange(count) * len(means) // count
    squares = np.sum(means**2, axis=1)
    nearest = np.argsort(squares - 2 * means @ means.T, axis=1)[own, : 1 + _NEIGHBOURS]
    weights, drawn = np.zeros((count, len(means))), random.normal(size=nearest.shape)
    np.put_along_axis(weights, nearest, drawn - drawn.mean(axis=1, keepdims=True), axis=1)
    anywhere = unit(random.normal(size=(count, means.shape[1])))
    share = _SHARE_TOWARD_NEIGHBOURS
    away = unit(share**0.5 * unit(weights @ means) + (1 - share) ** 0.5 * anywhere)
    distances = np.sqrt(np.clip(1 - squares[own, None], 0, 1))
    return unit(means[own] + distances * away).astype(np.float32)


def _divided(photos: np.ndarray) -> list[np.ndarray]:
    """Splits by 2-means again and again, but never leaves a part with too few."""
    if len(photos) < 2 * FEWEST_IN_A_GROUP:
        return [photos]
    centred = photos - photos.mean(axis=0)
    axis = centred[np.argmax(np.sum(centred**2, axis=1))]
    for _ in range(_REFINEMENTS):
        axis = unit(centred @ axis @ centred)
    middle = 0.0
    for _ in range(_REFINEMENTS):
        places = centred @ axis
        order = np.argsort(places, kind="stable")
        cut = np.clip(np.sum(places < middle), FEWEST_IN_A_GROUP, len(photos) - FEWEST_IN_A_GROUP)
        low, high = centred[order[:cut]].mean(axis=0), centred[order[cut:]].mean(axis=0)
        axis, middle = high - low, (high - low) @ (high + low) / 2
    return [*_divided(photos[order[:cut]]), *_divided(photos[order[cut:]])]
