"""Starting values from the data's first principal component, good enough that no fit needs a restart."""

import numpy as np
from scipy import sparse

from longirt.model.families.base import Items

LOGISTIC_SD = 1.7  # the logistic curve is close to a normal one with this SD


def first_component(response: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's loading, most of them positive, and each row's standardised score."""
    count = np.maximum(observed.sum(0), 1)
    centred = (response - (response * observed).sum(0) / count) * observed
    standard = centred / np.maximum(np.sqrt((centred**2).sum(0) / count), 1e-9)
    seen = observed.astype(float)
    correlation = standard.T @ standard / np.maximum(seen.T @ seen, 10)
    for _ in range(3):  # principal axis factoring: a component alone overstates the loadings of a short scale
        values, vectors = np.linalg.eigh(correlation)
        loading = vectors[:, -1] * np.sqrt(max(values[-1], 1e-9))
        np.fill_diagonal(correlation, loading**2)
    loading *= np.sign(np.sign(loading).sum() or loading[0]) or 1.0
    score = standard @ loading
    return loading, score / max(score.std(), 1e-9)


def loadings_of(items: Items) -> np.ndarray:
    return first_component(items.response, items.observed)[0] if items.loading is None else items.loading


def guess_discriminations(items: Items) -> np.ndarray:
    # Coarse categories attenuate correlations, hence the small inflation.
    loading = loadings_of(items) * 1.1
    loading = np.copysign(np.clip(np.abs(loading), 0.1, 0.92), loading)
    return LOGISTIC_SD * loading / np.sqrt(1 - loading**2)


def guess_thresholds(counts: np.ndarray, discrimination: float) -> np.ndarray:
    """Cumulative-logit thresholds that reproduce an item's category shares under a standard normal trait."""
    below = np.cumsum(counts + 0.5)[:-1] / (counts + 0.5).sum()
    return np.log(below / (1 - below)) * np.sqrt(1 + (discrimination / LOGISTIC_SD) ** 2)


def guess_options(items: Items) -> tuple[np.ndarray, np.ndarray]:
    """Slopes and intercepts [item, option], by reciprocal averaging and then linear discriminant analysis.

    Each option is scored by the mean trait of those who chose it, and each row by the mean score of its options.
    """
    step = len(items.response) // 5000 + 1
    key = items.key
    response = items.response[::step].astype(int)
    n_items = len(items.n_categories)
    width = max(items.n_categories)
    rows, columns = np.nonzero(items.observed[::step])
    chosen = sparse.csr_array(
        (np.ones(len(rows)), (rows, columns * width + response[rows, columns])), (len(response), n_items * width)
    )
    counts = chosen.sum(0).reshape(n_items, width)
    target = counts.argmax(1) if key is None else np.array(key)
    means = np.eye(width)[target] + 0.01 * np.arange(width)
    for _ in range(30):
        means -= (means * counts).sum(1, keepdims=True) / counts.sum(1, keepdims=True).clip(1)
        trait = chosen @ means.ravel()
        trait = (trait - trait.mean()) / max(trait.std(), 1e-9)
        # Shrinking keeps a rare option from taking over the component, and from starting at a wild slope.
        means = (trait @ chosen).reshape(n_items, width) / (counts + 0.02 * len(response))
    if key is not None and means[np.arange(n_items), key].sum() < 0:
        means = -means
    within = (1 - (means**2 * counts).sum(1, keepdims=True) / counts.sum(1, keepdims=True).clip(1)).clip(0.3)
    return means / within, np.log(counts + 0.5) - means**2 / within / 2
