"""A log density that is a sum over chunks of persons, each small enough for the processor's cache."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from longirt.model.parameters import Array, Parameters
from longirt.runtime import stored

_CHUNK_RESPONSES = 24_000


def count_chunks(n_responses: int) -> int:
    """A GPU is quickest with all at once."""
    return max(round(n_responses / _CHUNK_RESPONSES), 1) if jax.default_backend() == "cpu" else 1


def stacked(chunks: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *values: np.stack(values), *chunks)


def chunk_sum(
    log_density: Callable[[Parameters, Array, Any], Array], parameters: Parameters, latent: Array, chunks: Any
) -> Array:
    """Over the first axis of `latent` and of the `stacked` chunks. It has first derivatives only.

    Each chunk's gradient is taken straight after its value, while all that they share is still in the cache.
    """
    if len(latent) == 1:
        return log_density(parameters, *jax.tree.map(lambda values: values[0], (latent, chunks)))
    held, held_latent = jax.lax.stop_gradient((parameters, latent))

    def add(totals: tuple[Array, Parameters], chunk: tuple[Array, Any]) -> tuple[Any, Array]:
        value, (by_parameters, by_latent) = jax.value_and_grad(log_density, (0, 1))(held, *chunk)
        return jax.tree.map(jnp.add, totals, stored((value, by_parameters))), by_latent

    zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, held)
    (value, by_parameters), by_latent = jax.lax.scan(add, zeros, (held_latent, chunks))
    terms = zip((*by_parameters, by_latent), (*parameters, latent), (*held, held_latent), strict=True)
    return value + sum((slope * (moving - still)).sum() for slope, moving, still in terms)
