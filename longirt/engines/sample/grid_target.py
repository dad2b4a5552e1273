"""For the sampler, where persons share a grid: the marginal likelihood, in single precision for the large products."""

from dataclasses import dataclass, field
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from longirt.integration.routes.grid.marginal import GridMarginal
from longirt.integration.routes.grid.nodes import Grid, log_probs, scale_of
from longirt.integration.routes.grid.thinning import Thinning
from longirt.model.parameters import Array, Parameters, flatten, unflatten
from longirt.model.predictor import Structure
from longirt.runtime import pad, padded_sizes, single, stored

_TOLERANCE = 0.03  # in the log-likelihood: it bounds the shift of any posterior mean, in SDs
_WORTH_THINNING = 100_000  # patterns times nodes
_THINNING_ERRORS = 0.06, 0.02  # tried in turn


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GridTarget:
    structure: Structure = field(metadata={"static": True})
    features: Array  # [feature, pattern]: ones, and then indicators
    mixing: Array  # [feature, item * category]: which log-probabilities each feature stands for
    count: Array  # [pattern]
    at_mode: Array  # [pattern]: the log-likelihood there
    nodes: Grid

    def log_likelihood(self, parameters: Parameters, latent: Array) -> Array:
        """Up to a constant."""
        item, scale, nodes, mixing = single((parameters.item, scale_of(parameters), self.nodes, self.mixing))
        table = log_probs(self.structure, item, scale, nodes)
        table = jnp.matmul(mixing, table.reshape(-1, table.shape[-1]), precision="highest")
        return _total(stored(table.at[0].add(nodes.log_weight)), self.features, self.count, self.at_mode)


@jax.custom_jvp
def _total(table: Array, features: Array, count: Array, at_mode: Array) -> Array:
    """Differentiable in `table` [feature, node] alone."""
    return _total_and_slopes(table, features, count, at_mode)[0]


def _total_and_slopes(table: Array, features: Array, count: Array, at_mode: Array) -> tuple[Array, Array]:
    """With the mode's value taken off, the exponentials need no other guard.

    The slopes scale the few features by each pattern's total, where automatic differentiation scales the many nodes.
    """
    joint = stored(jnp.exp(jnp.matmul(features.T, table, precision="highest") - at_mode[:, None]))
    total = stored(joint.sum(1))
    return count @ jnp.log(total.astype(float)), jnp.matmul(features * (count / total), joint, precision="highest")


@_total.defjvp
def _total_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    value, slopes = _total_and_slopes(*primals)
    return value, (slopes * tangents[0]).sum().astype(float)


def grid_target(marginal: GridMarginal, mode: Parameters, root: np.ndarray) -> GridTarget:
    """`root` [flattened parameter, any] is a root of the posterior's covariance."""
    nodes = _fewest_nodes(marginal, mode, root)
    features, mixing = marginal.features(marginal.structure.family.n_categories(mode.item.shape[1]))
    loglik = marginal.pattern_logliks(mode, nodes)
    kind = GridTarget, marginal.structure, mode.item.shape
    rows, columns, n_nodes = padded_sizes(kind, *features.shape, len(nodes.trait), least=8)
    by_pattern = single((pad(pad(features, rows).T, columns), pad(marginal.count, rows), pad(loglik, rows)))
    features, count, loglik = by_pattern
    nodes = Grid(pad(nodes.trait, n_nodes), pad(nodes.scale, n_nodes), pad(nodes.log_weight, n_nodes, -1e30))
    return GridTarget(marginal.structure, features, pad(mixing, columns), count, loglik, nodes)


def _fewest_nodes(marginal: GridMarginal, mode: Parameters, root: np.ndarray) -> Grid:
    """Whose error hardly varies over the posterior, since a constant error changes no draw."""
    steps = np.random.default_rng(0).standard_normal((6, root.shape[1])) @ root.T
    points = [mode, *(unflatten(flatten(mode) + step, Parameters(*map(np.shape, mode))) for step in steps)]

    def totals(nodes: Grid) -> np.ndarray:
        return np.array([marginal.count @ marginal.pattern_logliks(point, nodes) for point in points])

    at_level = cache(lambda level: totals(marginal.nodes(level)))
    levels = range(marginal.top_level)
    level = next((n for n in levels if np.std(at_level(n) - at_level(n + 2)) < _TOLERANCE), marginal.top_level)
    nodes = marginal.nodes(level)
    if len(marginal.count) * len(nodes.trait) < _WORTH_THINNING:
        return nodes
    fine = marginal.nodes(level, finer=3)
    thinning = Thinning(fine, ((batch.persons, batch.weight) for batch in marginal.batches(mode, fine)))
    for thinned in map(thinning.within, _THINNING_ERRORS):
        if len(thinned.trait) < len(nodes.trait) and np.std(totals(thinned) - at_level(level + 2)) < _TOLERANCE:
            return thinned
    return nodes
