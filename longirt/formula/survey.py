"""Persons' sampling weights, and the clusters in which they were sampled or treated."""

from dataclasses import replace

import numpy as np
import pandas as pd

from longirt.data.table import gaps, named_column
from longirt.errors import LongirtError
from longirt.formula.covariates import as_numbers, is_numeric
from longirt.formula.grouping import check_ids, level_labels, match_levels, number_levels, varies_within
from longirt.formula.recipe import Recipe
from longirt.formula.rows import Rows
from longirt.formula.selection import ZERO_WEIGHT, Table
from longirt.wording import counted, listed, shown

_LEAST_REPEATED = 50_000


def with_survey_columns(table: Table, data: pd.DataFrame, weights: str | None, cluster: str | None) -> Table:
    """The table with these columns too, and without its rows of weight zero."""
    named = {option: name for option, name in (("weights", weights), ("cluster", cluster)) if name is not None}
    for option, name in named.items():
        named_column(data, option, name)
    if not named:
        return table
    frame = data[list(dict.fromkeys([*table.frame, *named.values()]))]
    reasons = table.reasons
    if weights is not None:
        reasons = np.where(checked_weights(frame[weights]) == 0, ZERO_WEIGHT, reasons)
        if (reasons != "").all():
            raise LongirtError(f"Every complete row has a weight of 0 in {weights!r}, so there is nothing to fit.")
    return replace(table, frame=frame, reasons=reasons)


def checked_weights(column: pd.Series) -> np.ndarray:
    if not is_numeric(column):
        raise LongirtError(f"The weights in {column.name!r} are not numbers. Convert them with pandas.to_numeric.")
    values = as_numbers(column).copy()
    if (values < 0).any():
        raise LongirtError(
            f"The weights in {column.name!r} go down to {shown(float(np.nanmin(values)))}. If that marks persons "
            "outside the sample, give them a weight of 0."
        )
    return values


def person_weights(name: str | None, frame: pd.DataFrame, person: np.ndarray) -> np.ndarray:
    """[person], from any of their rows in `frame`: 1 without weights, and 0 for those who have none."""
    weights = np.full(person.max(initial=-1) + 1, float(name is None))
    if name is not None:
        np.fmax.at(weights, person, as_numbers(frame[name]))
    return weights


def person_clusters(name: str | None, frame: pd.DataFrame, person: np.ndarray) -> np.ndarray:
    """int [person]: without clusters each is their own. -1 for those who have none."""
    clusters = np.arange(person.max(initial=-1) + 1)
    if name is not None:
        known = ~gaps(frame[name])
        clusters[:] = -1
        clusters[person[known]] = number_levels(frame[known], (name,))[0]
    return clusters


def for_whitening(rows: Rows, weights: np.ndarray) -> Rows:
    """Designs whose plain mean squares are the weighted ones, so that the trait's unit is the population's."""
    root = np.sqrt(weights[rows.person] / weights[rows.person].mean())[:, None]
    return replace(rows, **{name: getattr(rows, name) * root for name in ("fixed", "person_design", "scale_design")})


def in_proportion(rows: Rows, weights: np.ndarray) -> Rows:
    """Rows repeated in proportion to their persons' weights, for what takes plain means of covariates."""
    if not np.ptp(weights):
        return rows
    ends = weights[rows.person].cumsum()
    n_rows = max(2 * len(rows), _LEAST_REPEATED)
    return rows.take(np.searchsorted(ends, (np.arange(n_rows) + 0.5) * ends[-1] / n_rows))


def check_survey(recipe: Recipe, table: Table, rows: Rows, answered: np.ndarray, position: np.ndarray) -> None:
    """`rows` are at `position` in the table."""
    frame = table.frame.iloc[position]
    if recipe.weights is not None:
        _check_weights(recipe, table, frame)
    if recipe.cluster is not None:
        check_ids(frame[recipe.cluster].dropna(), is_person=recipe.cluster == recipe.person)
    for option in ("weights", "cluster"):
        if (name := getattr(recipe, option)) is not None:
            _require_one_for_each(option, frame[name], rows.person, answered)
    if recipe.cluster is not None:
        _check_clusters(recipe, rows.take(answered), person_clusters(recipe.cluster, frame, rows.person))


def _check_weights(recipe: Recipe, table: Table, frame: pd.DataFrame) -> None:
    name = str(recipe.weights)
    if recipe.groups:
        group = recipe.groups[0].name
        raise LongirtError(
            f"weights= cannot go with random effects of {group!r}: their variance would depend on how each weight "
            f"divides between {group!r} and the person. Drop that term, and use cluster={recipe.groups[0].key[0]!r}."
        )
    if not (key := recipe.person_key):
        return
    zeros = table.frame[table.reasons == ZERO_WEIGHT].dropna(subset=list(key))
    positive = frame[as_numbers(frame[name]) > 0]
    if len(zeros) and (match_levels(zeros, key, level_labels(number_levels(positive, key)[1])) >= 0).any():
        raise _changing("weights", name)


def _require_one_for_each(option: str, column: pd.Series, person: np.ndarray, answered: np.ndarray) -> None:
    known = ~gaps(column)
    if len(lacking := np.setdiff1d(person[answered], person[known])):
        raise LongirtError(
            f"{option}= has no value in {column.name!r} for {counted(len(lacking), 'person')} with responses. Fill "
            "the gaps, or drop those persons."
        )
    if varies_within(column[known], person[known]).any():
        raise _changing(option, str(column.name))


def _changing(option: str, name: str) -> LongirtError:
    remedy = {
        "weights": "Give all of a person's rows one weight, such as that of the first wave.",
        "cluster": "If ids start again in each cluster, make them unique. For persons who move, use the first.",
    }
    return LongirtError(
        f"{option}= needs one value for each person, and {name!r} changes within persons. {remedy[option]}"
    )


def _check_clusters(recipe: Recipe, rows: Rows, clusters: np.ndarray) -> None:
    cluster = np.unique(clusters[rows.person], return_inverse=True)[1]
    for place, group in enumerate(recipe.groups):
        if varies_within(cluster, rows.group[:, place]).any():
            raise LongirtError(
                f"Some levels of {group.name!r} lie in several clusters of {recipe.cluster!r}, which are then not "
                "independent. Cluster at a higher level, or drop cluster=, since the formula's terms allow for it."
            )
    n_clusters = int(cluster.max() + 1)
    between = [
        name
        for name, column in zip(recipe.fixed_names, rows.fixed.T, strict=True)
        if not varies_within(column, cluster).any()
    ]
    if n_clusters <= max(len(between), 1):
        raise LongirtError(
            f"cluster={recipe.cluster!r} has {counted(n_clusters, 'cluster')}, which leaves no variation between them "
            f"beside the terms {listed(between, 4)}. Take such terms out of the formula, or drop cluster=."
        )
