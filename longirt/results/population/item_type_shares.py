"""The share of persons whose total passes a cut-off, where some items are continuous or counts.

Such a total has too many values to list, so the share at the fit's centre is simulated. A simulated share jumps as the
parameters move, which would widen its interval. Each draw's difference from the centre therefore comes from a smooth
stand-in: given the latent variables, the gamma distribution with the total's first three cumulants.
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from longirt.data.scores import points_table
from longirt.integration.moments import skewed_cdf
from longirt.integration.prior.totals import as_residuals
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import (
    Data,
    Predictor,
    Residuals,
    Structure,
    category_expectations,
    draw_responses,
    predictor_given,
)
from longirt.results.core.fitted import Fitted
from longirt.results.population.point_sets import N_SETS, PointSets
from longirt.runtime import compiled

_REPLICATES = 4  # of the answers at each point


@dataclass(frozen=True)
class MixedShares:
    """A person passes if `weights` @ their totals is at least `bound`, which for a continuous stand-in is `between`."""

    fit: Fitted
    sets: PointSets
    weights: np.ndarray  # [visit]
    bound: float
    between: float
    _at_centre: dict[bytes, float] = field(default_factory=dict)  # by rows; the estimate and its draws both ask

    def __call__(self, draws: Parameters, visits: np.ndarray) -> np.ndarray:
        """[draw], for the rows `visits` [visit, person]."""
        rows = self.sets.rows(visits)
        residuals = as_residuals(self.sets.counts, self.sets.normals)
        powers = _powers(self.fit)

        def by_set(parameters: Parameters) -> np.ndarray:
            found = np.asarray(_cumulants(self.fit.structure, powers, parameters, rows, residuals))
            by_visit = found.reshape(N_SETS, 3, len(visits), -1)
            mean, variance, third = np.einsum("scvp,cv->csp", by_visit, self.weights ** np.arange(1, 4)[:, None])
            sd = np.sqrt(variance.clip(1e-100))
            return 1 - skewed_cdf((self.between - mean) / sd, third / sd**3).mean(1)

        if (key := visits.tobytes()) not in self._at_centre:
            self._at_centre[key] = self._simulated(rows, residuals)
        return self.sets.shares(by_set, draws, self._at_centre[key])

    def _simulated(self, rows: Data, residuals: Residuals) -> float:
        centre = self.sets.centre.take(0)
        rng = np.random.default_rng(0)
        shares = []
        for _ in range(_REPLICATES // 2):
            half = rng.random(rows.response.shape).clip(1e-12, 1 - 1e-12)
            for uniform in half, 1 - half:
                answers = np.asarray(_answers(self.fit.structure, centre, rows, residuals, uniform))
                totals = self.fit.outcome.totals(answers.reshape(-1, answers.shape[-1]))
                shares.append(self.weights @ totals.reshape(N_SETS, -1, self.sets.n_points) >= self.bound)
        return float(np.mean(shares))


def _powers(fit: Fitted) -> np.ndarray:
    """[power 1 to 3, item, category]: what turns `category_expectations` into the moments of an item's points."""
    coding = fit.outcome.item_coding()
    values = points_table(coding, fit.recipe.score)
    return np.array(
        [np.where(coding.is_number[:, None], np.roll(values, power - 1, 1), values) ** power for power in (1, 2, 3)]
    )


def _cumulants_by_set(structure: Structure, powers: Array, *by_set: Array) -> Array:
    """[set, cumulant, row] of the total, given the latent variables. Each set has its own parameters and rows."""

    def of_set(inputs: tuple[Parameters, Data, Residuals]) -> Array:
        parameters, data, _ = inputs
        at = predictor_given(structure, *inputs)
        expected = category_expectations(structure.family, powers.shape[-1], parameters.item, data.item_design, at)
        mean, square, cube = jnp.einsum("pkc,kcn->pkn", powers, expected)
        return jnp.stack([mean, square - mean**2, cube - 3 * mean * square + 2 * mean**3]).sum(1)

    return jax.lax.map(of_set, by_set)


def _answers_by_set(structure: Structure, parameters: Parameters, *by_set: Array) -> Array:
    def of_set(inputs: tuple[Data, Residuals, Array]) -> Array:
        data, residuals, uniform = inputs
        at: Predictor = predictor_given(structure, parameters, data, residuals)
        return draw_responses(structure.family, uniform, parameters.item, data.item_design, at)

    return jax.lax.map(of_set, by_set)


_cumulants = compiled(_cumulants_by_set, 1)
_answers = compiled(_answers_by_set, 1)
