"""The estimates' asymptotic distribution, kept honest where the likelihood is far from quadratic."""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtri

from longirt.engines.optimize.objective import Mode

_RIDGE_SD = 0.05
_STEEPEST_FALL = 6.0  # of the log-likelihood over two standard errors, where a quadratic falls by 2


def along_ridge(mode: Mode) -> Mode:
    """Normal draws would fly off a curved ridge, so keep them to a short stretch of it.

    What the data determine hardly changes along the ridge. The errors of the rest are widened again in the summary.
    """
    root = mode.root
    for value in np.flatnonzero(mode.coordinates.layout.has_role("ridge")):
        root = _narrowed(root, value, _RIDGE_SD)
    return mode._replace(root=root)


def without_flat_tops(mode: Mode, objective: Callable[[np.ndarray], float]) -> Mode:
    """Where a variance is just about zero the likelihood is quartic in its root, and its curvature says nothing."""
    root = mode.root
    widths = np.linalg.norm(mode.root, axis=1)
    suspects = np.flatnonzero(mode.coordinates.layout.has_role("root") & (np.abs(mode.free) < widths))
    top = objective(mode.free) if len(suspects) else 0.0
    for value in suspects:
        sd = min(float(np.linalg.norm(root[value])), 3 * mode.typical[value])
        outwards = np.copysign(1 / (root[value] ** 2).sum(), mode.free[value]) * (root @ root[value])
        for _ in range(20):
            if top - objective(mode.free + 2 * sd * outwards) < _STEEPEST_FALL:
                break
            sd *= 0.7
        root = _narrowed(root, value, sd)
    return mode._replace(root=root)


def _narrowed(root: np.ndarray, value: np.integer, sd: float) -> np.ndarray:
    """Limit one value's SD, and leave the distribution of the others given it as it is."""
    width = float(np.linalg.norm(root[value]))
    along = root[value] / width
    return root - (1 - min(sd / width, 1.0)) * np.outer(root @ along, along)


def t_draws(size: int, n_draws: int, df: float, seed: np.random.SeedSequence) -> tuple[np.ndarray, np.ndarray]:
    """Standard t vectors in mirrored pairs, and their stretch factors.

    The normal parts have exactly zero mean and unit covariance, so a linear function's error has no Monte Carlo noise.
    """
    rng = np.random.default_rng(seed)
    n_pairs = (n_draws + 1) // 2
    normal = rng.standard_normal((n_pairs, size))
    if n_pairs >= size:
        values, vectors = np.linalg.eigh(normal.T @ normal / n_pairs)
        normal = normal @ (vectors / np.sqrt(values)) @ vectors.T
    stretch = np.repeat(np.sqrt(df / chdtri(df, (rng.permutation(n_pairs) + 0.5) / n_pairs)), 2)
    paired = np.stack([normal, -normal], axis=1).reshape(-1, size)
    return (paired * stretch[:, None])[:n_draws], stretch[:n_draws]
