"""E_q[product of F] over a long series' visit terms, given the border, by quadrature.

Sampling so many normals at once gives weights with heavy tails. Under q the standardised visit terms x_j are a Markov
chain with correlations r_j, and E[He_n(x_j) | x_(j-1)] = r_j^n He_n(x_(j-1)) for Hermite's polynomials (Mehler's
formula). So a function's values at Gauss-Hermite nodes pass to the next visit by a diagonal matrix in that basis,
which stays accurate however near r_j is to 1.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import eigh_tridiagonal

from longirt.integration.routes.general.conditional import Conditional
from longirt.integration.routes.general.form import n_factors, n_states
from longirt.integration.routes.general.panel import Panel
from longirt.integration.routes.general.small_matrices import times
from longirt.model.parameters import Array
from longirt.model.predictor import Structure

_LEAST_VISITS = 12
_N_NODES = 14


def is_series(structure: Structure, panel: Panel) -> bool:
    n_habits = n_factors(structure, panel.data) * structure.has_habits
    return n_states(structure) == 1 and len(panel.rows) >= max(_LEAST_VISITS, n_habits)


def along_series(given: Conditional, centre: Array, log_ratio: Callable[[Array], Array]) -> Array:
    """[person, point], for the arguments' means `centre` given each point of the border, and ln F of arguments."""
    # Golub and Welsch: the eigenvectors hold each orthonormal polynomial at the nodes, times the weights' roots.
    nodes, basis = eigh_tridiagonal(np.zeros(_N_NODES), np.sqrt(np.arange(1.0, _N_NODES)))
    form = given.form
    sd = jnp.sqrt(given.state_covariance()[0, 0])
    loading = times(form.weight.swapaxes(0, 1), form.state[:, 0]) * sd
    arguments = (centre[..., None] + loading[..., None] * nodes).reshape(*centre.shape[:-1], -1)
    ratios = jnp.exp(log_ratio(arguments).sum(0)).reshape(*centre.shape[1:], _N_NODES)
    if given.inner.transition is None:
        return (ratios @ basis[0] ** 2).prod(0)
    correlation = given.inner.transition[0, 0] * jnp.roll(sd, 1, axis=0) / sd
    fading = jnp.stack([correlation**degree for degree in range(_N_NODES)], axis=-1)

    def advance(coefficients: jax.Array, visit: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return ((coefficients * visit[0]) @ basis * visit[1]) @ basis.T, None

    return jax.lax.scan(advance, jnp.zeros_like(ratios[0]).at[..., 0].set(1.0), (fading, ratios))[0][..., 0]
