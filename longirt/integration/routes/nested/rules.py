"""Integration rules for standard normal variables, on a ladder of accuracy."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from longirt.model.identification import MAX_PERSON_EFFECTS
from longirt.model.parameters import Array
from longirt.model.predictor import Structure

NODES_BY_LEVEL = (5, 9, 15, 25, 41, 67)
MAX_EXACT_EFFECTS = 4  # beyond this many effects per person a product rule is too large to refine
_MAX_GRID = 70_000


class Nodes(NamedTuple):
    at: Array  # [node] or [node, effect]
    log_weight: Array  # [node], for integrating against Lebesgue measure up to a constant: ln weight + |at|^2 / 2


class Rule(NamedTuple):
    scale: Nodes
    person: Nodes
    visit: Nodes
    # A visit depends on all person effects through their sum alone. It is integrated at these values of the sum, in
    # SDs from its mean, and interpolated between them.
    points: Array  # [point]
    barycentric: Array  # [point]
    derivative: Array  # [point, point]: the interpolant's slopes from its values


def top_level(structure: Structure, n_effects: int) -> int:
    """The finest level that is affordable."""
    if n_effects > MAX_EXACT_EFFECTS or structure.family.is_normal:  # a normal integrand is exact at any level
        return 0
    return sum(nodes**n_effects <= _MAX_GRID for nodes in NODES_BY_LEVEL) - 1


@cache
def rule(structure: Structure, n_effects: int, level: int) -> Rule:
    nodes = NODES_BY_LEVEL[level]
    person = (
        _gauss_hermite(nodes, n_effects)
        if n_effects < 3 or top_level(structure, n_effects)
        else _degree_five(n_effects)
    )
    line = _gauss_hermite(nodes, 1)
    none = Nodes(np.zeros(1), np.zeros(1))
    line = line._replace(at=line.at[:, 0])
    if n_effects < 2:
        points = line.at if n_effects else none.at
    else:
        points = _interpolation_points(nodes + 2 * (level > 0), np.linalg.norm(person.at, axis=1).max())
    scale = line if structure.has_scale else none
    visit = line if structure.has_visit_term else none
    return Rule(scale, person, visit, points, *_interpolant(points))


def _interpolant(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Rule.barycentric` and `Rule.derivative`."""
    apart = points[:, None] - points + np.eye(len(points))
    barycentric = 1 / apart.prod(1)
    derivative = barycentric / barycentric[:, None] / apart - np.eye(len(points))
    derivative -= np.diag(derivative.sum(1))
    return barycentric / np.abs(barycentric).max(), derivative


def _nodes(at: np.ndarray, weight: np.ndarray) -> Nodes:
    return Nodes(at, np.log(weight / weight.sum()) + (at**2).sum(-1) / 2)


def _gauss_hermite(nodes: int, dimensions: int) -> Nodes:
    """The product rule, less the corners whose weight is negligible at this level."""
    line, weight = np.polynomial.hermite_e.hermegauss(nodes)
    grid = np.array(list(product(range(nodes), repeat=dimensions)), int).reshape(nodes**dimensions, dimensions)
    weights = (weight / weight.sum())[grid].prod(1)
    kept = weights > 10 ** -min(7 + nodes / 4, 16)
    return _nodes(line[grid[kept]], weights[kept])


def _degree_five(n: int) -> Nodes:
    """Stroud's rule with 2^n + 2n nodes and positive weights: exact for the moments that curvature needs."""
    if n > MAX_PERSON_EFFECTS:  # only fitted scores get here, and need no more than means and variances
        return _nodes(np.vstack([np.eye(n), -np.eye(n)]) * np.sqrt(n), np.ones(2 * n))
    axes = np.vstack([np.eye(n), -np.eye(n)]) * np.sqrt((n + 2) / 2)
    corners = np.array(list(product([-1.0, 1.0], repeat=n))) * np.sqrt((n + 2) / (n - 2))
    return _nodes(np.vstack([axes, corners]), np.r_[np.full(2 * n, 4.0), np.full(2**n, (n - 2) ** 2 / 2**n)])


def _interpolation_points(count: int, reach: float) -> np.ndarray:
    """Gauss points of a normal density cut off at the farthest person node.

    Few points are Hermite's, whose interpolation errors cancel under the posterior. Many tend to Chebyshev's, which
    keep a polynomial of high degree from running wild at the ends; a wider density helps with that.
    """
    grid, weight = np.polynomial.legendre.leggauss(200)
    root_weight = np.sqrt(weight * np.exp(-((reach * grid) ** 2) / (2 if count < 7 else 4)))
    basis = np.linalg.qr(root_weight[:, None] * np.polynomial.chebyshev.chebvander(grid, count - 1))[0]
    return reach * np.linalg.eigvalsh(basis.T @ (grid[:, None] * basis))
