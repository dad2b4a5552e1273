import jax
import jax.numpy as jnp
import numpy as np
import pytest

from longirt.integration.routes.general.recursions import backwards, forwards
from longirt.integration.routes.general.small_matrices import inverse_root, times
from longirt.runtime import cores, in_parallel


def covariances(size, count):
    root = np.random.default_rng(0).normal(size=(count, size, size))
    return root @ root.swapaxes(1, 2) / size + np.eye(size)


@pytest.mark.parametrize("size", [1, 3, 18])
def test_many_persons_are_factored_on_every_core_at_once(size):
    matrix = covariances(size, 2000)
    factor = jax.jit(inverse_root)
    for found in in_parallel(lambda _: np.asarray(factor(matrix.T)), range(2 * cores())):
        np.testing.assert_allclose(np.moveaxis(found, 2, 0), np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-5)


def test_the_factors_derivative_is_that_of_lapacks():
    matrix, change = covariances(5, 2)
    ours = jax.jvp(inverse_root, (matrix,), (change,))[1]
    theirs = jax.jvp(lambda matrix: jnp.linalg.inv(jnp.linalg.cholesky(matrix)), (matrix,), (change,))[1]
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_recursions_solve_a_block_bidiagonal_system_and_its_transpose():
    rng = np.random.default_rng(0)
    transition, added = rng.normal(0, 0.5, (2, 2, 6, 1, 1)), rng.normal(size=(2, 6, 1, 1))
    system = np.eye(12) - np.einsum("abj,jk->ajbk", transition[..., 0, 0], np.eye(6, k=-1)).reshape(12, 12)
    for recursion, matrix in ((forwards, system), (backwards, system.T)):
        found = recursion(times, transition, added)
        np.testing.assert_allclose(found.ravel(), np.linalg.solve(matrix, added.ravel()), atol=1e-5)
