"""Banks from a fit: the family's probabilities on a grid, and each visit's prior given the person's earlier ones."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import log_softmax, logsumexp

from longirt.data.categories import Categories
from longirt.data.table import as_frame, require_columns
from longirt.errors import LongirtError
from longirt.formula.design import Design
from longirt.integration.forecast.filter import Mixture, follow, in_row_order
from longirt.integration.forecast.prefixes import WeightedPoints
from longirt.model.predictor import Data, Predictor, category_log_probs, item_in_row, loadings, reported_trait
from longirt.online.information import fisher_information
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import visit_order
from longirt.runtime import compiled
from longirt.wording import listed

BankFields = dict[str, Any]  # the keywords of `Bank`

_NODES = 481
_SECOND = np.linspace(-4.5, 4.5, 31)  # nodes of a second latent variable, in its SDs
_HABIT_NODES = 15
_KERNEL_SHARE = 0.3  # of a forecast's variance, when its points are smoothed
_REACH = 7.0  # of the grid, in the trait's SDs; at least as many of its units

_tabulate = compiled(category_log_probs, 2)


def bank_for_visit(fit: Fitted, today: Mapping[str, Any] | None, history: Any) -> BankFields:
    _require_items(fit)
    if today is None and history is None:
        data = _average_row(fit)
        return next(_banks(fit, data, np.zeros(1), np.arange(1)))
    if not isinstance(today, Mapping | pd.Series | None):
        raise LongirtError("today= must be a dict of the visit's time and covariates, such as {'week': 8}.")
    recipe = fit.recipe
    visit = {} if today is None else dict(today.items())
    if history is None or not len(history):
        data = fit.specification.data(recipe.predictors(fit.new_table(pd.DataFrame([visit | {"": 0}]))))
    else:
        data = _with_history(fit, visit, as_frame(history))
    order = np.arange(len(data.person))
    return next(_banks(fit, data, order, order[-1:]))


def banks_for_rows(fit: Fitted, table: Any, history: bool) -> tuple[Design, Iterator[BankFields]]:
    """A bank for each of the design's answered rows."""
    _require_items(fit)
    design = fit.design_for(as_frame(table))
    data = fit.specification.data(design.rows)
    if history:
        _require_person_terms(fit)
        require_columns(design.frame, [fit.recipe.require("time")], "time column")
    order = visit_order(fit, design.frame.iloc[design.position]) if history else np.zeros(len(data.person))
    return design, _banks(fit, data if history else _unrelated(data), order, np.flatnonzero(design.answered))


def _require_items(fit: Any) -> None:
    if not isinstance(fit, Fitted) or not fit.recipe.has_items:
        raise LongirtError("This needs a Bank, or the fit of an item model such as model='graded'.")
    fit.outcome.item_coding()  # refuses several traits
    if fit.structure.n_testlets or fit.structure.visit_scale_varies:
        raise LongirtError("An adaptive test takes no testlets= and no (1 | id) in visit_scale=. Fit without them.")


def _require_person_terms(fit: Fitted) -> None:
    if not fit.recipe.person_names:
        raise LongirtError("This fit cannot link a person's visits. Add a term such as (1 | id) to the formula.")


def _average_row(fit: Fitted) -> Data:
    """Designs are whitened, so the average row is an intercept alone, and the person effects' variances add up."""
    point = fit.estimate.point
    specification = fit.specification
    n_items = len(point.item)
    n_groups = len(point.group_factor)
    return Data(
        response=np.zeros((1, n_items), np.int32),
        observed=np.zeros((1, n_items), bool),
        person=np.zeros(1, int),
        fixed=np.eye(1, len(point.coef)) * specification.has_intercept,
        person_design=_spanning(point.person_factor),
        group_level=np.full((1, n_groups), -1),
        group_design=_spanning(point.group_factor),
        item_design=np.zeros((1, specification.scaling.item.shape[1])),
        scale_design=np.eye(1, len(point.scale_coef)),
        spread_design=np.zeros((1, len(point.spread))),
        time=np.zeros((1, int(fit.structure.has_serial))),
        period=np.zeros((1, len(point.period_sd))),
        serial_design=np.eye(1, len(point.serial)),
        visit_scale_design=np.zeros((1, len(point.visit_scale_coef))),
    )


def _spanning(factor: np.ndarray) -> np.ndarray:
    """A row of the design under which effects `factor @ normals` have their average variance."""
    if not factor.any():
        return np.zeros((1, len(factor)))
    directions, sizes, _ = np.linalg.svd(factor)
    return directions.T[:1] * np.linalg.norm(sizes) / sizes[0]


def _with_history(fit: Fitted, today: dict[str, Any], history: pd.DataFrame) -> Data:
    """The earlier rows and then today's."""
    _require_person_terms(fit)
    recipe = fit.recipe
    if recipe.time is not None and recipe.time not in today:
        raise LongirtError(f"Give the time of this visit, as in today={{{recipe.time!r}: ...}}.")
    history = history.assign(**{name: today.get(name, 0) for name in recipe.person_key if name not in history})
    ids = [name for key in recipe.parsed.keys for name in key]
    require_columns(history, [name for name in today if name not in ids], "column of today=")
    for name in recipe.person_key:
        if len(seen := set(history[name].dropna()) | ({today[name]} if name in today else set())) > 1:
            raise LongirtError(
                f"history= must be the rows of one person, today's. It mixes {listed(seen)} in {name!r}."
            )
    covariates = recipe.variables if recipe.time else ()  # otherwise any of them may be the time
    lasting = [name for name in (*covariates, *ids) if name in history and history[name].nunique() == 1]
    today = {name: history[name].dropna().iloc[0] for name in lasting} | today
    require_columns(pd.DataFrame([today]), recipe.variables, "covariate of today's visit")
    design = fit.design_for(pd.concat([history, pd.DataFrame([today])], ignore_index=True))
    if len(history) not in design.position:
        raise LongirtError(f"The fit cannot predict the visit {today}. Check its values and fill any gaps.")
    if recipe.time is not None:
        times = visit_order(fit, design.frame.iloc[design.position])
        if (times[:-1] >= times[-1]).any():
            raise LongirtError(f"history= has rows whose {recipe.time!r} is not before today's. Leave those out.")
    data = fit.specification.data(design.rows)
    data.observed[-1] = False
    return data


def _unrelated(data: Data) -> Data:
    """Each row as a person of whom no answer is known."""
    return data._replace(person=np.arange(len(data.person)), observed=np.zeros_like(data.observed))


def _banks(fit: Fitted, data: Data, order: np.ndarray, rows: np.ndarray) -> Iterator[BankFields]:
    """Neighbouring rows share their tables, unless covariates or habits act on single items or the person's scale."""
    visits = follow(fit.structure, fit.estimate.point, data, order)
    forecasts = in_row_order([(part.rows, part.forecast) for part in visits])
    grid = _grid(fit, data.take(rows))
    tabulated_for = None
    for row in rows:
        forecast = forecasts.take(row)
        habits = None
        if isinstance(forecast, WeightedPoints):
            forecast, habits = _smoothed(forecast)
        design = np.append(data.item_design[row], data.scale_design[row])
        if habits is not None or not np.array_equal(design, tabulated_for):  # type: ignore[arg-type]
            bank, nodes = _tables(fit, data.take([row]), grid, habits)
            tabulated_for = design
        yield bank | {"log_prior": _log_weights(forecast, nodes)}


class _Habits(NamedTuple):
    """A person's habits given the predictor's channels: normal, and taken as independent of each other."""

    intercept: np.ndarray  # [item]
    slope: np.ndarray  # [channel, item]
    sd: np.ndarray  # [item]


def _smoothed(points: WeightedPoints) -> tuple[Mixture, _Habits]:
    """One row's points as a mixture of normals with their mean and covariance, and the habits' regression on them."""
    weight = points.weight
    channels = np.column_stack(jax.tree.leaves(points.at._replace(habit=None)))
    mean = weight @ channels
    spread = channels - mean
    covariance = (spread.T * weight) @ spread + 1e-10 * np.eye(len(mean))
    kernels = np.broadcast_to(_KERNEL_SHARE * covariance, (len(weight), *covariance.shape))
    slope = np.linalg.solve(covariance, (spread.T * weight) @ points.at.habit)
    intercept = weight @ points.at.habit - mean @ slope
    sd = np.sqrt(weight @ (points.at.habit - intercept - channels @ slope) ** 2)
    return Mixture(weight, mean + np.sqrt(1 - _KERNEL_SHARE) * spread, kernels), _Habits(intercept, slope, sd)


def _grid(fit: Fitted, data: Data) -> np.ndarray:
    """Wide enough for anyone at these visits, whatever their history."""
    point = fit.estimate.point
    row = loadings(point, data)
    variance = (row.person**2).sum(1) + (row.period**2).sum(1) + ((data.group_design @ point.group_factor) ** 2).sum(1)
    centre = row.mean + row.group
    visit = row.visit
    if fit.structure.effects_on_offset:
        centre = reported_trait(point, data, Predictor(row.mean, row.group, None))
        visit = visit * point.item[:, 0].mean()
    reach = _REACH * np.sqrt(variance + visit**2)
    return np.linspace(min((centre - reach).min(), -_REACH), max((centre + reach).max(), _REACH), _NODES)


def _tables(fit: Fitted, row: Data, grid: np.ndarray, habits: _Habits | None) -> tuple[BankFields, np.ndarray]:
    """A bank without its prior, and the predictor's channels [node, second node, channel]."""
    structure = fit.structure
    point = fit.estimate.point
    coding = fit.outcome.item_coding()
    is_plane = structure.effects_on_offset or structure.has_scale
    trait, second = (values[None] for values in np.meshgrid(grid, _SECOND if is_plane else [0.0], indexing="ij"))
    at = Predictor(trait, None, None)
    if structure.effects_on_offset:
        at = Predictor(second, trait - reported_trait(point, row, Predictor(second, 0 * second, None)), None)
    if structure.has_scale:
        at = at._replace(log_scale=loadings(point, row).log_scale + point.scale_sd * second)
    channels = np.stack(jax.tree.leaves(at), axis=-1)[0]

    def tabulated(habit: np.ndarray | None) -> np.ndarray:
        inputs = point.item, row.item_design, at._replace(habit=habit)
        return np.asarray(_tabulate(structure.family, max(coding.n_categories), *inputs))[:, :, 0]

    if habits is None:
        log_probs = tabulated(None)
    else:
        nodes, weights = np.polynomial.hermite_e.hermegauss(_HABIT_NODES)
        by_node = [tabulated(habits.intercept + channels[None] @ habits.slope + habits.sd * node) for node in nodes]
        log_probs = logsumexp(np.stack(by_node, axis=-1) + np.log(weights / weights.sum()), axis=-1)
    information = fisher_information(grid, log_probs) @ np.exp(log_softmax(-(second[0, 0] ** 2) / 2))
    bank = {
        "items": pd.Index(coding.items),
        "categories": tuple(map(Categories, coding.values, coding.labels, strict=True)),
        "missing": coding.missing,
        "grid": grid,
        "log_probs": log_probs,
        "information": information,
        "difficulties": grid[information.argmax(1)],
        "is_right_or_wrong": max(coding.n_categories) == 2 and fit.outcome.responses == "ordered",
        "discriminations": _discriminations(fit, row),
        "choices": coding.choices,
    }
    return bank, channels


def _discriminations(fit: Fitted, row: Data) -> np.ndarray:
    point = fit.estimate.point
    if fit.recipe.slope_terms:
        return item_in_row(fit.structure.family, point.item, row.item_design)[0][:, 0]
    reported = fit.quantities(point.take(None))
    return reported["discrimination"].values[0] if "discrimination" in reported else np.ones(len(point.item))


def _log_weights(forecast: Mixture, nodes: np.ndarray) -> np.ndarray:
    """One row's mixture of normals at the nodes, summing to one."""
    weight, mean, covariance = forecast
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    standard = whitening @ (nodes.reshape(-1, nodes.shape[-1]).T - mean[..., None])
    log_height = np.log(weight.clip(1e-300)) + np.linalg.slogdet(whitening)[1]
    log_density = logsumexp(log_height[:, None] - (standard**2).sum(1) / 2, axis=0)
    return log_softmax(log_density).reshape(nodes.shape[:2])
