"""Whitened coordinates for the covariates, so that priors and engines ignore the user's origins and units."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Scaling(NamedTuple):
    """A design in the model is the user's design times its map, and the user's coefficients are map @ the model's."""

    fixed: np.ndarray  # [user's term, term]
    person: np.ndarray  # [effect, effect]
    group: np.ndarray  # [group effect, group effect]
    item: np.ndarray  # [user's fixed term and then item term, item term]
    scale: np.ndarray  # [intercept and then user's scale term, scale term]
    spread: np.ndarray  # [user's fixed term, spread term]
    visit_scale: np.ndarray = np.zeros((1, 0))  # [intercept and then user's term, visit scale term]
    gap: np.ndarray = np.array(1.0)  # []: the usual time between visits, which is the serial term's unit


def whitening(design: np.ndarray) -> np.ndarray:
    """The upper triangular map that makes the columns orthogonal with mean square 1, each given the earlier ones."""
    if not design.shape[1]:
        return np.zeros((0, 0))
    root = np.linalg.qr(design / np.sqrt(len(design)), mode="r")
    return np.triu(np.linalg.inv(root * np.sign(np.diag(root))[:, None]))


def block_whitening(design: np.ndarray, blocks: Iterable[Sequence[int]]) -> np.ndarray:
    """Whiten within blocks only: mixing columns between independent blocks would change the model."""
    mapping = np.zeros((design.shape[1],) * 2)
    for block in blocks:
        mapping[np.ix_(block, block)] = whitening(design[:, list(block)])
    return mapping


def whitening_apart(design: np.ndarray, apart: Sequence[int]) -> np.ndarray:
    """Whiten, but let each column in `apart` keep a coefficient of its own, so that a prior can be put on it."""
    rest = [column for column in range(design.shape[1]) if column not in apart]
    mapping = block_whitening(design, [rest])
    for column in apart:
        both = [*rest, column]
        mapping[both, column] = whitening(design[:, both])[:, -1]
    return mapping


def constrained_basis(design: np.ndarray, constraints: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Coefficients that satisfy the constraints, as basis @ the free ones, and which ones are free."""
    size = np.maximum(np.sqrt((design**2).mean(0)), 1e-300)
    basis = np.eye(design.shape[1])
    free = list(range(design.shape[1]))
    for constraint in constraints / size:
        on_free = constraint @ basis
        matters = np.abs(on_free) > 1e-9 * np.abs(constraint).max()
        if matters.any():
            bound = int(matters.argmax())  # the earliest term, so the arm's main effect gives way to its interactions
            basis = np.delete(basis - np.outer(basis[:, bound], on_free * matters / on_free[bound]), bound, axis=1)
            del free[bound]
    return basis * size[free] / size[:, None], free
