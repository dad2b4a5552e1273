"""A planned trial: how to simulate it at any size, and how it will be analysed."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from longirt.arguments import require_number
from longirt.errors import LongirtError, LongirtWarning
from longirt.formula.language.syntax import terms_for_scores, trait_formulas
from longirt.formula.language.text import quoted
from longirt.formula.study.arms import first_if_chosen
from longirt.model.options import Options
from longirt.model.parameters import Parameters, flatten
from longirt.model.specification import Specification
from longirt.results.core.fitted import Fitted
from longirt.results.core.following import moving_products
from longirt.results.core.grids import enrolled, limited, observed_values, starting_rows
from longirt.results.core.needed_habits import habit_term, with_needed_habits
from longirt.results.core.unconverged import failure
from longirt.study.arms import allocated, for_each_arm, named_arms, whole_ratio
from longirt.study.dropout import Dropout, dropout_for
from longirt.study.simulate import DEMO_FORMULA, DEMO_TRUTH, new_responses, schedule, simulate_from
from longirt.study.stated_model import stated_model
from longirt.wording import listed

_ADDED_ARM = "treated"
_ADDED_CONTROL = "control"
_CALIBRATION_PERSONS = 100_000  # sets an effect to within about 0.01 points
_DOUBLINGS = 40
MAX_VISITS = 100


@dataclass(frozen=True, eq=False)
class Plan:
    """Plain data, so that it can travel to a worker."""

    specification: Specification
    parameters: Parameters
    profiles: pd.DataFrame  # the other covariates, one row for each person of a pilot
    visits: list[Any]
    arms: list[Any]  # the control first
    formula: str  # of the analysis, as are the options
    options: Options
    control: Any = None  # as the source calls it
    ratio: tuple[int, ...] = ()  # [arm]: of the allocation
    dropout: tuple[Dropout, ...] = ()  # [arm]
    shifts: tuple[tuple[float, ...], ...] = ()  # [arm, visit]: of the trait
    note: str = ""  # what the simulation adds to the source

    @property
    def arm(self) -> str:
        return str(self.options.arm)

    @property
    def time(self) -> str:
        return str(self.options.time)

    def controls(self, persons: int, visits: list[Any], rng: np.random.Generator) -> pd.DataFrame:
        """A table without responses in which everyone is in the control arm."""
        person = np.repeat(np.arange(persons), len(visits))
        recipe = self.specification.recipe
        frame = self.profiles.iloc[rng.integers(len(self.profiles), size=persons)[person]].reset_index(drop=True)
        time: Any = np.tile(visits, persons)
        if self.time in recipe.levels:
            time = pd.Categorical(time, self.visits, ordered=True)
        ids = dict.fromkeys(recipe.person_key, person)
        return frame.assign(**ids, **{self.time: time, self.arm: self.control})

    def trial(self, persons: int, rng: np.random.Generator) -> pd.DataFrame:
        assigned = allocated(persons, self.ratio)
        by_row = np.repeat(assigned, len(self.visits))
        frame = self.controls(persons, self.visits, rng)
        shift = np.array(self.shifts)[assigned].ravel()
        data = simulate_from(self.specification, self.parameters, frame, rng, dropout_for(self.dropout, by_row), shift)
        arm = pd.Categorical.from_codes(by_row, self.arms, ordered=True)
        is_factor = self.arm in self.specification.recipe.levels or isinstance(self.arms[0], str)
        return data.assign(**{self.arm: arm if is_factor else np.asarray(arm)})

    def on_totals(self, data: pd.DataFrame) -> tuple[str, pd.DataFrame, Options]:
        """The formula, table and options of a trial's analysis as a score."""
        recipe = self.specification.recipe
        roles = self.options
        name = recipe.total_column
        if recipe.has_items:
            data = data.assign(**{name: recipe.outcome.totals(*recipe.outcome.modelled(*recipe.outcome.read(data)))})
        design = {name: getattr(roles, name) for name in ("person", "time", "arm", "visits", "baseline", "control")}
        options = Options("score", randomized=True, **design)
        return f"{quoted(name)} ~ {terms_for_scores(self.formula)}", data, options

    def analysis(self, data: pd.DataFrame) -> tuple[str, pd.DataFrame, Options]:
        """The same for the source's own model."""
        return (self.formula, data, self.options) if self.specification.recipe.has_items else self.on_totals(data)

    def identity(self) -> Any:
        """Equal for plans that give the same trials and analyses."""
        numbers = np.r_[flatten(self.parameters), np.ravel(self.shifts)].round(6).tolist()
        design = self.visits, self.arms, self.ratio, self.dropout
        return numbers, self.profiles.to_csv(), design, self.formula, self.options


def planned(
    source: str | Fitted | None,
    visits: Any,
    effect: Any,
    truth: Mapping[str, Any],
    *,
    allocation: Any = 1,
    dropout: Any = 0.0,
    dropout_odds: Any = 1.0,
) -> Plan:
    """The arguments are `power`'s."""
    if isinstance(source, Fitted) and source.subscales:
        truth = dict(truth)
        if (trait := truth.pop("trait", None)) not in source.subscales:
            raise LongirtError(f"Name the trait that the trial is planned for in trait=: {listed(source.subscales)}.")
        source = source.subscales[trait]
    if isinstance(source, Fitted):
        if truth:
            raise LongirtError(f"A fit brings its own model. Drop {', '.join(truth)}, or give a formula.")
        plan = _from_fit(source, visits)
        if message := failure(source):
            warnings.warn(f"The fit that this plan starts from has {message}", LongirtWarning, stacklevel=3)
    elif source is None:
        plan = _from_formula(DEMO_FORMULA, visits, DEMO_TRUTH | dict(truth))
    elif isinstance(source, str):
        plan = _from_formula(source, visits, dict(truth))
    else:
        raise LongirtError(f"power starts from a fit or a formula, not a {type(source).__name__}.")
    plan = replace(plan, control=plan.arms[0] if plan.arms else 0)
    analysed = _with_analysis(plan)
    effects = [effect]
    if isinstance(effect, Mapping):
        arms = named_arms(plan.control if plan.arm in plan.specification.recipe.variables else _ADDED_CONTROL, effect)
        analysed = replace(analysed, arms=arms, options=replace(analysed.options, control=arms[0]))
        effects = list(effect.values())
    arms = analysed.arms
    rules = map(
        Dropout, for_each_arm("dropout", dropout, arms), for_each_arm("dropout_odds", dropout_odds, arms), strict=True
    )
    return replace(
        analysed,
        ratio=whole_ratio(allocation, arms),
        dropout=tuple(rules),
        shifts=((0.0,) * len(plan.visits), *(_shifts(plan, own) for own in effects)),
    )


def _from_fit(fit: Fitted, visits: Any) -> Plan:
    recipe = fit.recipe
    if fit.sizes.rows == fit.sizes.persons:
        raise LongirtError(
            "This fit has one visit per person, so it does not say how persons change. Give a formula instead, with "
            "the fit's item parameters, person_sd= and visit_sd=."
        )
    time = recipe.require("time")
    arm = recipe.arm or "arm"
    if visits is None:
        visits = list(recipe.require("visits"))
        visits = visits[visits.index(recipe.require("baseline")) :]
    visits = _checked_visits(visits, fit.specification)
    arms = _control_and_next(fit, arm)
    made = (*recipe.study.timed, *moving_products(recipe.study, [time, arm]))
    if made:
        raise LongirtError(
            f"{listed(made)} was made from {time!r} or {arm!r}, which power sets anew. Write it in the formula as a "
            "function of them, and fit again."
        )
    profiles = enrolled(fit).iloc[starting_rows(fit)][[name for name in recipe.variables if name not in (time, arm)]]
    fit.refuse_survey("A plan", "weights", "cluster")
    options = replace(fit.options, time=time, arm=arm, priors=None)
    truth = with_needed_habits(fit)
    note = f"Trials were simulated with {habit_term(fit)} added, since the pilot's persons have habits on items."
    plan = Plan(truth.specification, truth.estimate.point, profiles, visits, arms, recipe.formula, options)
    return plan if truth is fit else replace(plan, note=note)


def _control_and_next(fit: Fitted, arm: str) -> list[Any]:
    """Without arm=, the column called `arm` stands in."""
    if arm not in fit.recipe.variables:
        return []
    arms = observed_values(fit, arm, "two arms, ...")[:2]
    if fit.recipe.arm is not None:
        fit.recipe.require("control")
    elif first_if_chosen(arms) is None:
        raise LongirtError("power needs the control arm. Fit again with arm= and control=.")
    return arms


def _from_formula(formula: str, visits: Any, truth: dict[str, Any]) -> Plan:
    if trait_formulas(formula):
        raise LongirtError("power plans a trial for one trait. Give the formula of that one, or a fit and trait=.")
    frame = schedule() if visits is None else schedule(visits=_checked_visits(visits))
    of_model = {name: truth.pop(name) for name in ("model", "person_scale", "visit_scale", "testlets") if name in truth}
    options = Options(time="week", arm="arm", key=truth.get("key"), **of_model)
    specification, parameters = stated_model(formula, frame, options, truth)
    if coding := specification.recipe.coding:
        categories = {item: list(codes) for item, codes in zip(coding.items, coding.values, strict=True) if codes}
        guessing = dict(
            zip(coding.items, np.multiply(truth.get("guessing", 0), np.equal(coding.n_categories, 2)), strict=True)
        )
        options = replace(
            options,
            categories=categories,
            item_types=truth.get("item_types"),
            guessing="guessing" in truth and guessing,
        )
    visits = frame["week"].unique().tolist()
    arms = frame["arm"].unique().tolist()
    return Plan(specification, parameters, pd.DataFrame(index=[0]), visits, arms, formula, options)


def _checked_visits(visits: Any, specification: Specification | None = None) -> list[Any]:
    visits = limited(visits, MAX_VISITS, "visits=")
    order = specification.recipe.levels.get(specification.recipe.require("time")) if specification else None
    for visit in visits:
        if order is None:
            require_number("visits", visit)
        elif visit not in order:
            raise LongirtError(f"The fit has no visit {visit!r}. Choose visits= from {listed(order)}.")
    if len(visits) < 2 or (np.diff(visits if order is None else [order.index(visit) for visit in visits]) <= 0).any():
        raise LongirtError(f"visits=[{listed(visits)}] must be two or more times in rising order, the baseline first.")
    return visits


def _with_analysis(plan: Plan) -> Plan:
    """The source's own formula, with an effect on the slope if it has no arm, and arms that are equal at baseline."""
    recipe = plan.specification.recipe
    formula = plan.formula
    options = replace(plan.options, randomized=True, visits=plan.visits, baseline=plan.visits[0], control=None)
    if recipe.groups or not recipe.person_key:
        raise LongirtError("power needs a person term such as (1 + week | id), and no other random term such as sites.")
    if recipe.periods or (recipe.parsed.serial and recipe.parsed.serial.time != plan.time):
        raise LongirtError(f"power sets {plan.time!r} alone, so it takes no level within persons or other time in ar1.")
    if plan.arm in recipe.variables:
        return replace(plan, formula=formula, options=options)
    arm = _ADDED_ARM + "_" * (_ADDED_ARM in (*recipe.variables, *recipe.items))
    time = quoted(plan.time)
    formula += f" + {time}" * (plan.time not in recipe.variables) + f" + {arm} + {time}:{arm}"
    return replace(plan, arms=[0, 1], formula=formula, options=replace(options, arm=arm))


def _shifts(plan: Plan, effect: Any) -> tuple[float, ...]:
    effects = limited(effect, MAX_VISITS, "effect=")
    later = plan.visits[1:]
    for value in effects:
        require_number("effect", value)
    if len(effects) == len(later):
        return (0.0, *(_shift_for(plan, visit, value) for visit, value in zip(later, effects, strict=True)))
    if len(effects) != 1:
        raise LongirtError(f"effect= must be one number, or one for each of the visits {listed(later)}.")
    times = np.arange(len(plan.visits)) if isinstance(later[0], str) else np.subtract(plan.visits, plan.visits[0])
    return tuple(_shift_for(plan, later[-1], effects[0]) * times / times[-1])


def _shift_for(plan: Plan, visit: Any, effect: float) -> float:
    """The shift of the trait that moves the mean total by `effect`, in one large sample with fixed random numbers."""
    from scipy.optimize import brentq

    specification = plan.specification
    recipe = plan.specification.recipe
    if not recipe.has_items:  # a score's trait is in points
        return float(effect)
    frame = plan.controls(_CALIBRATION_PERSONS, [visit], np.random.default_rng(0))
    data = specification.data(recipe.predictors(frame))

    @cache
    def mean(shift: float) -> float:
        (responses,) = new_responses(specification.structure, plan.parameters, data, np.random.default_rng(1), shift)
        return recipe.outcome.totals(responses).mean()

    target = mean(0.0) + effect
    for far in np.sign(effect) * 2.0 ** np.arange(_DOUBLINGS):
        if (mean(far) - target) * effect >= 0:
            return far and brentq(lambda shift: mean(shift) - target, 0.0, far, rtol=1e-3)
        if mean(far) == mean(far / 2):
            break
    raise LongirtError(
        f"effect={effect:g} points is beyond the scale: where {plan.time} is {visit}, the control arm's mean is "
        f"{mean(0.0):.3g} and cannot move past {mean(far):.3g}. Give a smaller effect."
    )
