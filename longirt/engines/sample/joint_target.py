"""For the sampler, where visits are independent: the joint density, with the latent variables standardised.

Their Gaussian conditional (see `gaussian`) has pseudo-observations that follow the item parameters (see `expansion`).
"""

from dataclasses import dataclass, field
from itertools import pairwise, starmap

import jax
import jax.numpy as jnp
import numpy as np

from longirt.engines.optimize.objective import Mode
from longirt.engines.sample.chunks import chunk_sum, count_chunks, stacked
from longirt.engines.sample.expansion import Expansion, evaluate_expansion, expansion_at, padded_part
from longirt.integration.routes.nested.gaussian import conditional, expand, times
from longirt.integration.routes.nested.marginal import Marginal, padded_data
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Data, Predictor, Structure, loadings, predictor, response_log_prob
from longirt.runtime import padded_sizes, single, stored

_Chunk = tuple[Data, Expansion | None]  # None for a normal family, whose latent variables integrate out exactly


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class JointTarget:
    """A position holds each chunk's person, visit and scale residuals in turn, each padded."""

    structure: Structure = field(metadata={"static": True})
    n_persons: int = field(metadata={"static": True})  # in a chunk
    chunks: _Chunk  # stacked

    def log_likelihood(self, parameters: Parameters, latent: Array) -> Array:
        """With the latent variables' prior and Jacobian."""
        n_chunks = len(self.chunks[0].person)
        return chunk_sum(self._log_joint, parameters, latent.reshape(n_chunks, len(latent) // n_chunks), self.chunks)

    def _log_joint(self, parameters: Parameters, latent: Array, chunk: _Chunk) -> Array:
        data = _transposed(stored(chunk[0]))
        expansion = chunk[1]
        structure = self.structure
        n_rows, n_effects = data.person_design.shape
        row = loadings(parameters, data)
        person: Array = jnp.zeros((self.n_persons, n_effects))
        visit: Array = jnp.zeros(n_rows)
        scale: Array = jnp.zeros(self.n_persons)
        if expansion is None:
            _, pseudo = expand(structure, parameters.item, data, Predictor(row.mean, None, None))
        else:
            ends = np.cumsum(self.latent_sizes(n_rows, self.n_persons)[:2]).tolist()
            person, visit, standard_scale = jnp.split(latent, ends)
            person = person.reshape(self.n_persons, n_effects)
            visit = visit if visit.size else 0 * row.mean
            moved, pseudo = evaluate_expansion(expansion, parameters, row, data.person, standard_scale)
            scale = scale if moved is None else moved
        given = conditional(row, pseudo, data.person, self.n_persons)
        person = given.person_mean + times(given.person_root, person)
        effects = row.group + (row.person * person[data.person]).sum(-1)
        visit = given.visit_intercept + given.visit_slope * effects + given.visit_sd * visit
        at = predictor(structure, row, effects, visit, scale[data.person])
        by_visit = jnp.log(given.visit_sd) - visit**2 / 2
        by_person = given.log_root() - ((person**2).sum(-1) + scale**2) / 2
        return _responses(structure, parameters.item, data, at) + by_visit.sum() + by_person.sum()

    def latent_sizes(self, n_rows: int, n_persons: int) -> np.ndarray:
        """How many person, visit and scale residuals so many rows and persons have."""
        data, expansion = self.chunks
        present = data.person_design.shape[-1], self.structure.has_visit_term, self.structure.has_scale
        return np.multiply((n_persons, n_rows, n_persons), present) * (expansion is not None)


def _transposed(data: Data) -> Data:
    """Chunks keep their responses item by item, as the loops read them."""
    return data._replace(response=data.response.T, observed=data.observed.T)


def _responses(structure: Structure, item: Array, data: Data, at: Predictor) -> Array:
    """Items' log-probabilities take half the time in single precision, and are added up in double.

    Rounding then moves the log density by about 1e-4 on 20,000 responses, far below any Monte Carlo error.
    """
    if not structure.family.is_normal:  # a measurement needs all its digits
        item, design, at = single((item, data.item_design, at))
        data = data._replace(item_design=design)
    return stored(response_log_prob(structure.family, item, data, at)).astype(float).sum(1).sum()


def joint_target(
    marginal: Marginal, data: Data, mode: Mode, scale_slope: np.ndarray | None
) -> tuple[JointTarget, np.ndarray]:
    """The target, and which of its latent coordinates are not padding."""
    structure = marginal.structure
    even = np.linspace(0, len(data.person), count_chunks(data.response.size), endpoint=False).astype(int)
    first_persons = np.unique([*data.person[even], marginal.n_persons])
    first_rows = np.searchsorted(data.person, first_persons)
    n_rows = np.diff(first_rows)
    n_persons = np.diff(first_persons)
    kind = (JointTarget, structure, *(field.shape[1:] for field in data))
    room = padded_sizes(kind, int(n_rows.max()), int(n_persons.max()) + 1)
    expansion = None if structure.family.is_normal else expansion_at(marginal, mode, scale_slope)
    chunks = []
    spans = (starmap(slice, pairwise(firsts)) for firsts in (first_rows, first_persons))
    for rows, persons in zip(*spans, strict=True):
        part = None if expansion is None else padded_part(expansion, rows, persons, *room)
        chunks.append((_transposed(padded_data(data.take(rows), *room)), part))
    target = JointTarget(structure, room[1], stacked(chunks))
    masks = [
        np.arange(padded) < real
        for sizes in zip(n_rows, n_persons, strict=True)
        for real, padded in zip(target.latent_sizes(*sizes), target.latent_sizes(*room), strict=True)
    ]
    return target, np.concatenate(masks)
