"""Simulated data with known parameters, from the code that fits them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from longirt.arguments import require_number, require_seed
from longirt.data.limits import MAX_DESIGN_COLUMNS
from longirt.data.table import as_frame, with_columns
from longirt.errors import LongirtError
from longirt.formula.language.syntax import parse_formula
from longirt.integration.prior.generate import draw_by_trait
from longirt.model.options import Options
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Structure
from longirt.model.specification import Specification
from longirt.results.core.fitted import Fitted
from longirt.study.dropout import Dropout
from longirt.study.stated_traits import stated_traits

MAX_ROWS = 10_000_000
MAX_RESPONSES = 100_000_000

DEMO_FORMULA = "phq1:phq9 ~ week * arm + (1 + week | id)"
DEMO_TRUTH: dict[str, Any] = {
    "coef": {"week": -0.05, "week:arm[T.drug]": -0.04},
    "person_sd": [0.8, 0.05],
    "person_corr": -0.1,
    "visit_sd": 0.45,
    "discrimination": [2.0, 2.3, 1.3, 1.6, 1.3, 1.9, 1.5, 1.2, 1.4],
    "threshold": np.add.outer([-0.6, -0.7, -0.8, -1.1, 0.0, -0.3, 0.1, 1.0, 1.7], [-2.0, 0.0, 1.6]),
}


def schedule(
    persons: int = 200,
    visits: Sequence[Any] = (0, 2, 4, 8, 12),
    arms: Sequence[Any] = ("placebo", "drug"),
    time: str = "week",
) -> pd.DataFrame:
    """A balanced table with the columns `id`, `arm` and `time`: every person at every visit, arms in turn."""
    require_number("persons", persons, 1, whole=True)
    if not len(visits) or not len(arms):
        raise LongirtError("A schedule needs at least one visit and one arm.")
    require_simulable(int(persons) * len(visits))
    require_number("len(arms)", len(arms), 1, MAX_DESIGN_COLUMNS, whole=True)
    person = np.repeat(np.arange(persons), len(visits))
    arm = pd.Categorical.from_codes(person % len(arms), list(arms))
    times: Any = np.tile(visits, persons)
    if times.dtype.kind in "OU":  # labels have the order in which they were given
        times = pd.Categorical(times, list(dict.fromkeys(visits)), ordered=True)
    return pd.DataFrame({"id": person + 1, "arm": arm, time: times})


def require_simulable(rows: int, items: int = 1) -> None:
    for count, limit, noun in ((rows, MAX_ROWS, "rows"), (rows * items, MAX_RESPONSES, "responses")):
        if count > limit:
            raise LongirtError(
                f"The table would have {count:,} {noun}, and the limit is {limit:,}. Simulate fewer persons or visits "
                "at a time."
            )


def simulate(
    source: str | Fitted | None = None,
    data: Any = None,
    *,
    persons: int = 200,
    model: str = "graded",
    person: str | None = None,
    person_scale: str | None = None,
    visit_scale: str | None = None,
    testlets: Any = None,
    dropout: float = 0.0,
    dropout_odds: float = 1.0,
    seed: int | None = 0,
    **truth: Any,
) -> pd.DataFrame:
    """A copy of `data` with simulated responses in the item columns.

    Args:
        source: A formula whose parameters are given in `truth`, or a fit, whose estimates are used. By default, a
            two-arm trial of a nine-item scale with invented parameters.
        data: The persons, visits and covariates. By default a fit's own, or else `schedule(persons)`.
        persons: The size of the default schedule.
        model, person, person_scale, visit_scale, testlets: As in `longirt.fit`, for a formula.
        dropout: The share of persons who leave before the last visit. Their later rows stay, with empty items.
            Visits follow the formula's time, or else the order of each person's rows.
        dropout_odds: How many times the odds of leaving rise per SD of the person's last total.
        seed: The same seed gives the same data.
        **truth: Parameters, named as in a fit's posterior and in the same units. `coef` is a dict by term (zero if
            left out), and `item_coef` one by term of a value per item. `person_sd` has one value per person effect,
            `person_corr` is a number or a matrix, `group_sd` has one value per site effect, and `visit_sd` is a
            number. The family's own are `discrimination` [item] and `threshold` [item, cut] or [cut], or for scores
            `residual_sd`. `habit_sd` [item] goes with `(1 | id:item)`, `serial_corr` with `ar1`, `period_sd` with
            `(1 | id/day)`, `testlet_sd` with `testlets`, and `visit_scale_coef` by term and `visit_scale_sd` with
            `visit_scale`, where `visit_sd` is the median person's at zero in those terms.
            `guessing` goes with binary items. With `item_types`, continuous and count items take `item_intercept`,
            `residual_sd` and `dispersion` [item], and `threshold` skips them. With several traits, any of these may
            be a dict by trait, `person_corr` is over all their effects, and `visit_corr` is a number or a matrix.
    """
    require_seed(seed)
    rng = np.random.default_rng(seed)
    leaving = Dropout(dropout, dropout_odds)
    if isinstance(source, Fitted):
        if truth:
            raise LongirtError(f"A fit brings its own parameters. Drop {', '.join(truth)}, or give a formula.")
        frame = source.design.frame if data is None else as_frame(data)
        require_simulable(len(frame), len(source.recipe.items))
        return simulate_from(source.specification, source.estimate.point, frame, rng, leaving)
    if source is None:
        source = DEMO_FORMULA
        truth = DEMO_TRUTH | truth
    frame = schedule(persons) if data is None else as_frame(data)
    require_simulable(len(frame), len(parse_formula(source).items))
    options = Options(model, person, person_scale=person_scale, visit_scale=visit_scale, testlets=testlets)
    return simulate_from(*stated_traits(source, frame, options, truth), frame, rng, leaving)


def simulate_from(
    specification: Specification,
    parameters: Parameters,
    frame: pd.DataFrame,
    rng: np.random.Generator,
    dropout: Dropout | None = None,
    shift: np.ndarray | float = 0.0,
) -> pd.DataFrame:
    """Persons and sites are drawn anew. `shift` [row] is added to the trait."""
    recipe = specification.recipe
    recipes = {name: part.recipe for name, part in specification.subscales.items()} or {recipe.total_column: recipe}
    data = specification.data(specification.predictors(frame))
    by_trait = list(
        zip(recipes.items(), new_responses(specification.structure, parameters, data, rng, shift), strict=True)
    )
    names = {name: own.items[0] if len(own.items) == 1 else name for name, own in recipes.items()}
    columns = pd.concat([own.outcome.columns(responses, names[name]) for (name, own), responses in by_trait], axis=1)
    if dropout and dropout.share:
        time = recipe.study.order_of(frame[recipe.time]) if recipe.time in frame else np.arange(len(frame))
        totals = (own.outcome.totals(responses) for (_, own), responses in by_trait if dropout.odds != 1)
        total = sum(totals, np.zeros(len(frame)))
        columns = columns[~dropout.gone(data.person, time, total, rng)].reindex(columns.index)
    return with_columns(frame, columns)


def new_responses(
    structure: Structure, parameters: Parameters, data: Data, rng: np.random.Generator, shift: np.ndarray | float
) -> list[np.ndarray]:
    """For each trait, [row, item]: category numbers, or the score."""
    if (data.group_level < 0).any():
        raise LongirtError("The table has sites that the fit does not. Use the fit's sites, or give a formula.")
    residuals = rng.standard_normal((data.group_level.max(initial=0) + 1, len(parameters.group_factor)))
    parameters = parameters._replace(group_effect=residuals @ parameters.group_factor.T)
    return draw_by_trait(structure, parameters, data, rng, shift)
