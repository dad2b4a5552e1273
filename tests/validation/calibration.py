"""Simulation-based calibration: a truth drawn from the prior ranks uniformly among the posterior's draws.

The default priors are so wide that they often give items which everyone answers alike. Such data sets are drawn again.
The ranks are uniform given any data, so a rule that looks at the data alone leaves them so.
"""

from dataclasses import replace
from functools import cache
from itertools import count
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import Predictive
from scipy.stats import chisquare

import longirt
from longirt.engines.optimize import mode
from longirt.engines.sample import nuts
from longirt.model.build import Model, build_model
from longirt.results.core.refit import fit_model
from tests.simulated import FORMULA, MODELS, options, trial

PERSONS, KEPT, BINS = 40, 39, 5
MANY_ITEMS = 20
LEAST_VARIED = 0.6  # the share of the items, in a data set that is kept, whose commonest answer has at most 90%
# These give data like a real scale's. Variances keep their defaults.
TIGHTER = {
    "coef": dist.Normal(0.0, 0.1),
    "item_coef": dist.Normal(0.0, 0.1),
    "discrimination": dist.Normal(1.5, 0.4),
    "threshold": dist.Normal(0.0, 1.0),
    "threshold_gap": dist.Gamma(9.0, 6.0),
    "difficulty": dist.Normal(0.0, 0.6),
    "difficulty_gap": dist.Gamma(9.0, 9.0),
    "item_scale": dist.LogNormal(-0.3, 0.3),
    "scale_intercept": dist.Normal(-0.7, 0.4),
    "scale_sd": dist.Gamma(4.0, 8.0),
    "option_intercept": dist.Normal(0.0, 0.6),
}


class Case(NamedTuple):
    model: str
    default_priors: bool
    draws: int  # the sampler first reshapes its coordinates after 400
    many_items: bool = False  # at one visit, where the coordinates are stretched along the slopes' size


CASES = {
    **{name: Case(name, False, 3 * KEPT) for name in MODELS},
    **{f"{name}, default priors": Case(name, True, 400) for name in MODELS},
    "many items, default priors": Case("graded", True, 400, many_items=True),
}


@cache
def built(name):
    """One model serves every replication, since its layout and its default priors depend on the responses."""
    case = CASES[name]
    formula, data = FORMULA, trial(case.model, PERSONS)
    if case.many_items:
        formula = f"q1:q{MANY_ITEMS} ~ arm"
        data = longirt.simulate(formula, longirt.schedule(PERSONS, [0]), discrimination=1.5, threshold=[-1.0, 1.0])
    model = longirt.build(formula, data, **options(case.model))
    if not case.default_priors:
        priors = {site: prior for site, prior in TIGHTER.items() if site in model.default_priors}
        if "option_slope" in model.default_priors:  # far from zero, so that the trait's direction is never in doubt
            priors["option_slope"] = dist.Normal(model.start[model.layout.slice_of("option_slope")], 0.3)
        model = longirt.build(formula, data, priors=priors, **options(case.model))
    return model, jax.jit(lambda key: Predictive(model.numpyro_model, num_samples=1)(key, observed=False))


def is_varied(response):
    commonest = np.array([np.unique_counts(answers).counts.max() for answers in response.T]) / len(response)
    return (commonest <= 0.9).mean() >= LEAST_VARIED


def drawn(name, seed):
    """The truth with its responses `y`, and the model of those."""
    model, draw = built(name)
    for attempt in count():
        with jax.enable_x64(True):
            key = jax.random.fold_in(jax.random.key(seed), attempt)
            truth = jax.tree.map(lambda values: np.asarray(values)[0], draw(key))
        if is_varied(truth["y"]):
            break
    response = truth["y"].astype(model.data.response.dtype)
    items = model.items._replace(response=response) if response.dtype.kind == "i" else model.items
    swapped = replace(model, data=model.data._replace(response=response), items=items)
    return pointed_by_the_data(truth, swapped) if model.layout.oriented.any() else (truth, swapped)


def pointed_by_the_data(truth, model):
    """With the start and the trait's direction that a fit takes from its responses, and the truth turned that way.

    The prior gives slopes of either sign. The first data's direction could cut through the middle of the posterior.
    """
    codes = model.design.rows.codes.copy()
    codes[model.rows] = model.data.response
    is_constant = np.ptp(codes, axis=0) == 0  # a fit would refuse such an item
    codes[0, is_constant] = np.abs(codes[0, is_constant] - 1)
    own = build_model(replace(model.design, rows=replace(model.design.rows, codes=codes)), model.options, bayesian=True)
    raw = np.concatenate([truth[f"{site.name}_raw"].ravel() for site in model.layout.sites])
    if (raw @ model.layout.reference) * (raw @ own.layout.reference) < 0:
        turned = ["discrimination", "option_slope", *["coef"] * (not model.specification.structure.effects_on_offset)]
        truth = truth | {name: -truth[name] for name in turned if name in truth}
    return truth, replace(model, layout=replace(model.layout, reference=own.layout.reference), start=own.start)


class Watched:
    """A function that notes whether it has ever returned something."""

    def __init__(self, function):
        self.function = function
        self.has_acted = False

    def __call__(self, *arguments):
        result = self.function(*arguments)
        self.has_acted |= result is not None
        return result


def replicate(name, number):
    """The rank of each reported parameter's true value, from 0 to `KEPT`."""
    seed, n_draws = 1_000_000 * list(CASES).index(name) + number, CASES[name].draws
    truth, model = drawn(name, seed)
    with (
        mock.patch.object(Model, "pointing_down", return_value=[False]),  # the trait keeps the truth's direction
        mock.patch.object(nuts, "reshaped", Watched(nuts.reshaped)) as reshaping,
        mock.patch.object(mode, "stretch_at", Watched(mode.stretch_at)) as stretching,
    ):
        fit = fit_model(model, "nuts", seed=seed, chains=1, draws=n_draws)
    ranks = {}
    for variable, values in fit.posterior.items():
        kept = values.to_numpy()[0, :: n_draws // KEPT][:KEPT].reshape(KEPT, -1)
        for entry in np.flatnonzero(kept.std(0) > 1e-9):
            ranks[f"{variable}[{entry}]"] = int((kept[:, entry] < truth[variable].ravel()[entry]).sum())
    divergences = int(fit.estimate.statistics["diverging"].sum())
    changed = {"reshaped": reshaping.has_acted, "stretched": stretching.has_acted}
    return [{"ranks": ranks, "divergences": divergences, **changed}]


def table(records):
    rows = []
    for name, runs in pd.DataFrame(records).groupby("case", sort=False):
        ranks = pd.DataFrame(list(runs["ranks"]))
        p = ranks.apply(lambda rank: chisquare(np.bincount(rank * BINS // (KEPT + 1), minlength=BINS)).pvalue)
        inside = ((ranks > 0) & (ranks < KEPT)).mean(axis=1)
        rows.append(
            {
                "Case": name,
                "Fits": len(ranks),
                "Parameters": len(p),
                "Inside 95%, %": f"{100 * inside.mean():.1f} ({100 * inside.sem():.1f})",
                "Parameters with p < 0.05": (p < 0.05).sum(),
                "Smallest p, adjusted": f"{min(p.min() * len(p), 1):.2f}",
                "Fits with a divergence": (runs["divergences"] > 0).sum(),
                "Reshaped": runs["reshaped"].sum(),
                "Stretched": runs["stretched"].sum(),
            }
        )
    return pd.DataFrame(rows)
