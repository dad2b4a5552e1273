"""Do persons differ in scale? A parametric bootstrap of a statistic that needs no IREM refit."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from longirt.arguments import require_number, require_seed
from longirt.engines.optimize.mode import posterior_mode
from longirt.engines.optimize.objective import Mode, Objective
from longirt.integration.posterior.likelihood import marginal_for
from longirt.integration.prior.generate import draw_predictor, responses_at
from longirt.model.build import Model, build_model
from longirt.model.predictor import Data, Structure
from longirt.results.core.entries import entries
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import COLUMNS
from longirt.results.persons.person_scale import mean_epsilon, require_scale

_ENOUGH = 20  # replicates above the observed statistic; after that many, the p-value is known to a fifth of itself
_STEP = 0.1  # of the finite differences
_TOLERANCE = 0.05  # of a refit, in squared standard errors


@dataclass(frozen=True, repr=False, eq=False)
class ScaleTest:
    spread: pd.Series  # estimate, se, lower, upper: the SD over persons of ln sqrt(epsilon^2 + median sigma^2)
    p_value: float
    statistic: float
    replicates: np.ndarray  # the statistic in each data set simulated without differences
    epsilon_sd: float  # the paper's statistic: the SD of the persons' posterior means of epsilon

    def __repr__(self) -> str:
        estimate, _, lower, upper = self.spread
        return (
            f"Spread of ln noise between persons: {estimate:.3f} (95% interval {lower:.3f} to {upper:.3f})\n"
            f"Against one scale for all (the 2PL): p = {self.p_value:.3f}, from {len(self.replicates)} replicates\n"
            f"SD of the estimated epsilons: {self.epsilon_sd:.3f}"
        )


def scale_test(fit: Fitted, replicates: int = 199, *, seed: int | None = 0, progress: bool = True) -> ScaleTest:
    """Whether persons differ in scale: the `spread` with its interval, a `p_value`, and the paper's `epsilon_sd`.

    The test is against the same model with one scale for all, which is the 2PL or the graded model. The usual boundary
    chi-square does not hold, so data are simulated from that model, with the same gaps, and it is refitted to each.

    Args:
        replicates: At most this many; the smallest possible p-value is 1 / (replicates + 1). It stops early once the
            p-value is clearly large.
        seed: The same seed gives the same p-value.
        progress: Show a progress bar on standard error.
    """
    require_scale(fit, "scale_test")
    fit.refuse_survey("scale_test()", "weights", "cluster")
    require_number("replicates", replicates, 19, whole=True)  # fewer cannot reach p = 0.05
    require_seed(seed)
    model = build_model(fit.design, replace(fit.options, priors=None), bayesian=True)
    p_value, statistic, simulated = bootstrap(model, replicates, np.random.default_rng(seed), progress)
    spread = entries(fit).loc["scale_spread", COLUMNS].astype(float)
    return ScaleTest(spread, p_value, statistic, simulated, float(mean_epsilon(fit).std(ddof=1)))


def bootstrap(model: Model, most: int, rng: np.random.Generator, progress: bool) -> tuple[float, float, np.ndarray]:
    """Besag and Clifford's sequential p-value, the observed statistic, and the simulated ones.

    The null is fitted at its mode under the default priors, which exists for any simulated data and with sites too.
    """
    structure = replace(model.specification.structure, has_scale=False)
    data = model.data
    null = replace(model, specification=replace(model.specification, structure=structure))
    mode, _ = posterior_mode(null, marginal_for(structure, data))
    observed = _statistic(structure, mode, data)
    simulated = list[float]()
    for _ in tqdm(range(most), desc="Bootstrap", leave=False, disable=not progress, mininterval=0.5):
        at = draw_predictor(structure, mode.parameters, data, rng)
        response = responses_at(structure, mode.parameters, data, at, rng) * data.observed
        simulated.append(_statistic(structure, mode, data._replace(response=response.astype(data.response.dtype))))
        if (n_above := len(simulated) - np.less(simulated, observed).sum()) == _ENOUGH:
            return _ENOUGH / len(simulated), observed, np.array(simulated)
    return float(n_above + 1) / (most + 1), observed, np.array(simulated)


def _statistic(structure: Structure, start: Mode, data: Data) -> float:
    """The score for a variance between persons in ln noise, over its spread, at the refitted null.

    A person adds L'' / L, whose mean is zero for any item parameters; that keeps the bootstrap's p-values uniform. An
    item's noise moves by the share of it that a typical epsilon would be, so sharp items count most, as in the IREM.
    """
    marginal = marginal_for(structure, data)
    objective = Objective(marginal, start.coordinates, start.typical)
    parameters = objective.maximize(objective.evaluate(start.free), _TOLERANCE, stale=np.inf).point.details.parameters
    noise = parameters.item[:, 0] ** 2
    step = np.zeros(parameters.item.shape)
    step[:, 0] = _STEP / (1 + 2 * noise / np.median(noise))
    steadier, same, noisier = (
        marginal.logliks(parameters._replace(item=parameters.item * np.exp(sign * step)), 0) for sign in (-1, 0, 1)
    )
    by_person = ((noisier - steadier) / 2) ** 2 + noisier - 2 * same + steadier
    return float(by_person.sum() / np.linalg.norm(by_person))
