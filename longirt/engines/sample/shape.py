"""The map from standard normals to the structural parameters: the mode's curvature, corrected by early draws.

Curvature at the mode misjudges a skewed or flat-topped marginal, such as a small item scale or a variance near zero.
"""

from typing import NamedTuple

import numpy as np

from longirt.model.parameters import Array

_TAIL = 0.05
_Z = 1.645
_MAX_SKEW = 0.75
_MIRRORED = 0.2  # of the distance between the tails


class Shape(NamedTuple):
    """free = centre + width * bend(root @ z). The bend has slope 1 - skew far to the left and 1 + skew to the right."""

    centre: Array
    width: Array
    skew: Array
    root: Array  # of a matrix that is nearly a correlation matrix

    @classmethod
    def normal(cls, mode: np.ndarray, root: np.ndarray) -> Shape:
        width = np.linalg.norm(root, axis=1)
        return cls(mode, width, np.zeros(len(mode)), root / width[:, None])

    def free(self, z: Array) -> tuple[Array, Array]:
        """The free values for `z` [..., value], and the log-Jacobian up to a constant."""
        xp = z.__array_namespace__()
        straight = z @ self.root.T
        curve = xp.sqrt(1 + straight**2)
        bent = straight + self.skew * (curve - 1)
        return self.centre + self.width * bent, xp.log1p(self.skew * straight / curve).sum(-1)

    def standard(self, free: np.ndarray) -> np.ndarray:
        """The reverse of `free`."""
        shifted = (free - self.centre) / self.width + self.skew
        straight = (shifted - self.skew * np.sqrt(shifted**2 + 1 - self.skew**2)) / (1 - self.skew**2)
        return np.linalg.solve(self.root, straight.T).T


def reshaped(shape: Shape, free: np.ndarray) -> Shape | None:
    """A better shape from draws `free` [draw, value], or None if they show no clear fault.

    Only what stands out from sampling noise is changed: the curvature is right about most directions, and more
    precise than a few hundred draws.
    """
    n_draws, size = free.shape
    if n_draws < size:  # too few to mend the correlations that a changed marginal upsets
        return None
    noise = 3.0 / np.sqrt(n_draws)  # of a normal tail quantile from correlated draws
    levels = np.quantile(shape.standard(free) @ shape.root.T, [_TAIL, 0.5, 1 - _TAIL], axis=0)
    off = np.abs(levels - np.array([[-_Z], [0.0], [_Z]])).max(0) > max(3.5 * noise, 0.4)
    low, middle, high = np.quantile(free, [_TAIL, 0.5, 1 - _TAIL], axis=0)
    # The root of a variance may have a mode on each side of zero. Its median then only says where chains lingered.
    middle = np.where(np.abs(high + low) < _MIRRORED * (high - low), (high + low) / 2, middle)
    width = np.maximum((high - low) / (2 * _Z), shape.width / 10)
    skew = np.clip((high + low - 2 * middle) / (2 * width * (np.hypot(1, _Z) - 1)), -_MAX_SKEW, _MAX_SKEW)
    middle, width, skew = np.where(off, (middle, width, skew), shape[:3])
    new = Shape(middle, width, skew, shape.root)

    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(new.standard(free).T)))
    edge = np.sqrt(2 * size / n_draws)  # eigenvalues of noise reach (1 +- edge)^2
    sds = np.sqrt(values.clip(1e-4))
    clear = (sds > 1.2 + edge) | (sds < 0.7 * (1 - edge))
    if not off.any() and not clear.any():
        return None
    return new._replace(root=new.root @ (vectors * np.where(clear, sds, 1.0)) @ vectors.T)
