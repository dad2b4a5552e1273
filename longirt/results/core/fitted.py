"""The core of a fit: its draws, its data, and their labelled form."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import xarray as xr

from longirt.data.coding import Coding
from longirt.data.table import as_frame, require_columns
from longirt.engines.estimate import Estimate
from longirt.errors import LongirtError, LongirtWarning
from longirt.formula.covariates import as_numbers, refuse_missing_codes
from longirt.formula.design import Design
from longirt.formula.outcome import Outcome
from longirt.formula.recipe import Recipe
from longirt.model.named import MODELS
from longirt.model.options import Options
from longirt.model.parameters import Parameters, mean_draw
from longirt.model.predictor import Structure
from longirt.model.quantity import Quantity
from longirt.model.report import report
from longirt.model.specification import Specification
from longirt.model.subscales.joined import joint_design
from longirt.results.core.uncertainty import CONFIDENCE, Interval, interval
from longirt.wording import listed

_USUAL_RANGE = 0.0, 100.0  # of a covariate whose range an earlier release did not save, so that an age of 99 passes


@dataclass(frozen=True)
class Sizes:
    persons: int
    rows: int
    responses: int


@dataclass(frozen=True, repr=False, eq=False)
class Fitted:
    """Plain data, so that it can be saved whole. `stored_design` is None in a fit saved without personal data."""

    specification: Specification
    estimate: Estimate
    options: Options
    stored_design: Design | None
    group_levels: tuple[pd.Index, ...]
    sizes: Sizes
    priors: dict[str, str]  # in words; empty after maximum likelihood
    notes: tuple[str, ...]
    stored_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of covariates, in place of the data
    # Of several traits, each one's own model under the joint draws. Its likelihood and convergence are the whole fit's.
    subscales: dict[str, Fitted] = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        return self.specification.recipe

    @property
    def design(self) -> Design:
        if self.stored_design is None:
            raise LongirtError(
                "This fit was saved without its data. It can be summarised and can score new persons with "
                "traits(new); for anything else, load a fit that was saved with data."
            )
        return self.stored_design

    @property
    def outcome(self) -> Outcome:
        if self.subscales:
            raise LongirtError(f"This needs a fit of one trait. Use fit.alone({next(iter(self.subscales))!r}).")
        return self.recipe.outcome

    @property
    def structure(self) -> Structure:
        return self.specification.structure

    @property
    def _numeric_covariates(self) -> list[str]:
        factors = {*self.recipe.levels, *self.recipe.parsed.declared_factors}
        return [name for name in self.recipe.variables if name not in factors]

    @cached_property
    def covariate_ranges(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value of each numeric covariate."""
        if self.stored_design is None:
            return self.stored_ranges
        frame = self.design.frame
        return {name: (frame[name].min(), frame[name].max()) for name in self._numeric_covariates}

    def new_table(self, new: Any) -> pd.DataFrame:
        """A user's table of other rows. Beside the fit's own values, a missing code shows even in a single row."""
        frame = as_frame(new)
        for name in (name for name in self._numeric_covariates if name in frame):
            require_columns(frame, [name], "covariate")
            own = np.array(self.covariate_ranges.get(name, _USUAL_RANGE))
            refuse_missing_codes(pd.Series(as_numbers(frame[name]), name=name), self.options.missing, own)
        return frame

    def design_for(self, new: Any) -> Design:
        """The design of a user's table of other persons, or for None the fit's own."""
        if new is not None and self.subscales:
            return joint_design(self.recipe, [part.design_for(new) for part in self.subscales.values()])
        if new is None:
            return self.design
        return Design.from_recipe(replace(self.recipe, weights=None, cluster=None), self.new_table(new))

    def refuse_survey(self, result: str, *options: str) -> None:
        """Refuse a result that would ignore these of `weights` and `cluster`."""
        if given := [f"{option}=" for option in options if option in self.recipe.survey]:
            raise LongirtError(f"{result} cannot allow for {' and '.join(given)}. Use a fit without, if that will do.")

    @property
    def method(self) -> str:
        return self.estimate.method

    @property
    def n_draws(self) -> int:
        return len(self.estimate.draws.visit_sd)

    @property
    def loglik(self) -> float:
        """The marginal log-likelihood at its maximum, constants included."""
        if self.estimate.loglik is None:
            raise LongirtError("A posterior has no maximised likelihood. Fit with method='ml', or use longirt.compare.")
        return self.estimate.loglik

    @property
    def aic(self) -> float:
        self.refuse_survey("AIC", "weights")
        return 2 * self.estimate.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """With the number of persons as the sample size."""
        self.refuse_survey("BIC", "weights")
        return float(np.log(self.sizes.persons) * self.estimate.n_parameters - 2 * self.loglik)

    def quantities(self, draws: Parameters) -> dict[str, Quantity]:
        return report(self.specification, self.group_levels, draws)

    @cached_property
    def posterior(self) -> xr.Dataset:
        """Draws over `chain` and `draw`. After maximum likelihood they come from the estimates' asymptotic law."""
        n_chains = self.estimate.n_chains
        coords: dict[str, Any] = {"chain": np.arange(n_chains), "draw": np.arange(self.n_draws // n_chains)}
        variables = {}
        for name, (values, labels) in self.quantities(self.estimate.draws).items():
            variables[name] = (("chain", "draw", *labels), values.reshape(n_chains, -1, *values.shape[1:]))
            coords |= {axis: list(names) for axis, names in labels.items()}
        return xr.Dataset(variables, coords)

    def as_anchors(self, coding: Coding) -> dict[str, dict[str, Any]]:
        """For `anchors=fit`: the items that it shares with `coding`, on the scale of this fit's `traits()`."""
        if "anchors" not in MODELS[self.specification.name].options or self.recipe.item_terms:
            raise LongirtError("anchors= takes a fit of the graded model without item_effects. Fit that first.")
        if self.structure.family != MODELS[self.specification.name].family_for(self.options.paper_priors):
            raise LongirtError("anchors= takes a fit without guessing= or item_types=. Fit that first.")
        own = self.outcome.item_coding()
        folded = {item.casefold() for item in coding.items if item not in own.items}
        shared = [item for item in own.items if item in coding.items or item.casefold() in folded] or list(own.items)
        ours = dict(zip(own.items, own.values, strict=True))
        if turned := [
            item for item, codes in zip(coding.items, coding.values, strict=True) if ours.get(item) == codes[::-1]
        ]:
            raise LongirtError(
                f"The fit in anchors= has {listed(turned)} coded the other way round. Pass what it was given: "
                f"reverse={[item for item in own.reversed if item in coding.items]}."
            )
        if not self.estimate.converged:
            warnings.warn("NOT CONVERGED: the fit in anchors= had not converged.", LongirtWarning, stacklevel=2)
        point = central(self)
        found = self.quantities(point._replace(coef=0 * point.coef).take(None))  # keeps the origin at the fitted mean
        rows = zip(own.items, found["discrimination"].values[0], found["threshold"].values[0], strict=True)
        return {
            item: {"a": slope, "tau": np.sort(cuts[~np.isnan(cuts)])} for item, slope, cuts in rows if item in shared
        }

    def some_draws(self, at_most: int) -> np.ndarray:
        """Positions of evenly spread draws. Maximum likelihood's come in mirrored pairs, which stay together."""
        if at_most >= self.n_draws or self.estimate.tail_scale is not None:
            return np.arange(min(at_most, self.n_draws))
        return np.linspace(0, self.n_draws - 1, at_most).astype(int)

    def interval(
        self, function: Callable[[Parameters], np.ndarray], *, bounded: bool = False, confidence: float = CONFIDENCE
    ) -> Interval:
        """Summarise any quantity. `function` takes draws with one leading axis and keeps that axis.

        `bounded` marks quantities, such as SDs and shares, whose interval should not be symmetric.
        """
        at_point = function(self.estimate.point.take(None))[0]
        return interval(self.estimate, function(self.estimate.draws), at_point, bounded=bounded, confidence=confidence)


def once_per_fit[Result](function: Callable[[Fitted], Result]) -> Callable[[Fitted], Result]:
    """Keep the result for as long as the fit lives. It must not refer to the fit, and callers must not change it."""
    kept: WeakKeyDictionary[Fitted, Result] = WeakKeyDictionary()

    @wraps(function)
    def cached(fit: Fitted) -> Result:
        if fit not in kept:
            kept[fit] = function(fit)
        return kept[fit]

    return cached


@once_per_fit
def central(fit: Fitted) -> Parameters:
    """The one set of parameters to judge data by: the maximum of the likelihood, or the posterior mean."""
    return fit.estimate.point if fit.estimate.loglik is not None else mean_draw(fit.estimate.draws)
