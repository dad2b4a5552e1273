"""Descriptive tables of responses. Without a `Coding` they hold only what needs no order of categories."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from longirt.data.answers import label_of, tidy
from longirt.data.coding import Coding
from longirt.data.limits import MAX_CATEGORIES
from longirt.data.scores import item_points, total_scores


def row_measures(
    answered: pd.DataFrame,
    coding: Coding | None,
    codes: np.ndarray | None,
    score: str,
    numbers: np.ndarray | None = None,
) -> pd.DataFrame:
    """For each row: whether it has any answer, its total, and whether all its answers are at the floor or ceiling."""
    table = pd.DataFrame({"seen": answered.any(axis=1)})
    if coding is None or codes is None or coding.points is None or coding.opposed:
        return table
    table["mean_total"] = total_scores(codes, coding, score=score, numbers=numbers)
    if coding.types:  # such a total has no known ends
        return table
    return table.assign(**{name: (at_end != 0).all(axis=0) for name, at_end in _at_ends(coding, codes).items()})


def _at_ends(coding: Coding, codes: np.ndarray) -> dict[str, np.ndarray]:
    """[item, row]: 1 for an answer with the fewest or the most points, 0 for another, NaN for none."""
    points = item_points(codes, coding)
    return {
        name: np.where(
            np.isnan(points), np.nan, points == np.array([[end(item, default=np.nan)] for item in coding.points or ()])
        )
        for name, end in (("floor", min), ("ceiling", max))
    }


def item_table(
    answered: pd.DataFrame,
    coding: Coding | None,
    codes: np.ndarray | None,
    numbers: np.ndarray | None = None,
    weight: np.ndarray | None = None,
) -> pd.DataFrame:
    """Answers and skips, shares at the floor and ceiling, and the correlation with the mean of the other items."""
    table = pd.DataFrame({"answered": answered.sum(), "skipped": answered.any(axis=1).sum() - answered.sum()})
    if coding is not None and codes is not None and coding.points is not None:
        points = pd.DataFrame(item_points(codes, coding, numbers).T, columns=table.index)
        weight = np.ones(len(points)) if weight is None else weight
        shares = {name: _mean(pd.DataFrame(at.T), weight).to_numpy() for name, at in _at_ends(coding, codes).items()}
        table = table.assign(mean=_mean(points, weight), **shares, item_rest=_item_rest(points, weight))
    return table.rename_axis("item")


def _mean(values: pd.DataFrame, weight: np.ndarray) -> pd.Series:
    return values.mul(weight, axis=0).sum() / values.notna().mul(weight, axis=0).sum()


def _correlation(pair: pd.DataFrame, weight: np.ndarray) -> float:
    pair = pair.where(pair.notna().all(axis=1), axis=0)
    first, second = (pair - _mean(pair, weight)).fillna(0.0).to_numpy().T
    size = np.sqrt((weight @ first**2) * (weight @ second**2))
    return float(weight @ (first * second) / size) if size > 1e-12 else np.nan


def _item_rest(points: pd.DataFrame, weight: np.ndarray) -> list[float]:
    """Items are centred first, so that skipping a hard item does not pass for a high rest score."""
    centred = points - _mean(points, weight)
    total = centred.sum(axis=1)
    others = centred.count(axis=1) - 1
    rests = ((total - centred[item]) / others.where(others > 0) for item in centred)
    return [
        _correlation(pd.DataFrame({"item": centred[item], "rest": rest}), weight)
        for item, rest in zip(centred, rests, strict=True)
    ]


def answer_counts(
    frame: pd.DataFrame,
    items: Sequence[str],
    coding: Coding | None,
    codes: np.ndarray | None,
    weight: np.ndarray | None = None,
) -> pd.DataFrame:
    """[item, answer]: by category, or else by whatever the cells hold. An answer that an item lacks is a gap.

    With a `weight` for each row, categories have their shares in place of counts.
    """
    if coding is None or codes is None:
        counts = {item: _cell_counts(frame[item]) for item in items}
    else:
        counts = {
            item: dict(zip(labels, np.bincount(column + 1, weight, minlength=len(labels) + 1)[1:], strict=False))
            for item, labels, column in zip(items, coding.labels, codes.T, strict=True)
        }
    answers = list(dict.fromkeys(answer for found in counts.values() for answer in found))
    if all(isinstance(tidy(answer), float) for answer in answers):
        answers.sort(key=tidy)
    table = pd.DataFrame(list(counts.values()), pd.Index(items, name="item"), answers)
    return table.astype("Int64") if weight is None or codes is None else table.div(table.sum(axis=1), axis=0)


def _cell_counts(column: pd.Series) -> dict[str, int]:
    counts = column.dropna().astype("str").value_counts()
    return counts.groupby(label_of).sum().to_dict() if len(counts) <= MAX_CATEGORIES else {}
