"""Every reported parameter as one row of a table, with what the engine found out about it."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from longirt.engines.sensitivity import is_understated
from longirt.results.core.fitted import Fitted, once_per_fit
from longirt.results.core.uncertainty import CONFIDENCE, interval, tails

Columns = dict[str, np.ndarray]  # a table in the making; pandas would take longer than a small fit

_POSITIVE = ("_sd", "_spread", "_scale", "_ratio", "guessing", "dispersion", "serial_corr", "_half_life")  # endings


@once_per_fit
def entries(fit: Fitted) -> pd.DataFrame:
    """Indexed by labels such as `coef[time]`. `name` and `key` are the variable and its coordinates."""
    return _entries(fit, CONFIDENCE)


def entries_at(fit: Fitted, confidence: float) -> pd.DataFrame:
    """With intervals at any level."""
    tails(confidence)
    return entries(fit) if confidence == CONFIDENCE else _entries(fit, confidence)


def _entries(fit: Fitted, confidence: float) -> pd.DataFrame:
    table = _intervals(fit, confidence)
    for column, values in fit.estimate.entries.items():
        table[column] = np.pad(values, (0, len(table["name"]) - len(values)), constant_values=np.nan)
    is_estimated = ~np.isnan(table["estimate"])
    table = {column: values[is_estimated] for column, values in table.items()}
    is_positive = np.array([name.endswith(_POSITIVE) for name in table["name"]], bool)
    with np.errstate(invalid="ignore", divide="ignore"):  # fixed values have no error, and unused thresholds no end
        if "widen" in table:
            widen(table)
            table["lower"][is_positive & (table["lower"] < 0)] = 0.0
        if fit.method != "nuts":
            scale = (table["upper"] - table["estimate"]) / stdtrit(table["df"], tails(confidence)[1])
            is_correlation = np.char.endswith(table["name"], "_corr")
            table["p"] = np.where(is_correlation, table["p"], _p(table["estimate"] / scale, table["df"]))
        _add_robust(table, fit.estimate.robust, confidence)
    for column, value in (("se", np.inf), ("lower", -np.inf), ("upper", np.inf)):
        table[column][(table["unbounded"] == 1) & (fit.method != "nuts")] = value
    table["p"][is_positive | ~((table["se"] > 0) & (table["se"] < np.inf))] = np.nan
    index = table.pop("label").tolist()
    return pd.DataFrame(table, index)


def _intervals(fit: Fitted, confidence: float) -> Columns:
    at_point = fit.quantities(fit.estimate.point.take(None))
    by_model = replace(fit.estimate, clustering=None)  # parameters get both errors, side by side
    parts = []
    for name, (values, labels) in fit.quantities(fit.estimate.draws).items():
        bounded = name.endswith((*_POSITIVE, "_corr"))
        found = interval(by_model, values, at_point[name].values[0], bounded=bounded, confidence=confidence)
        keys = np.fromiter(product(*labels.values()), object)
        label = np.array([f"{name}[{', '.join(map(str, key))}]" if key else name for key in keys], object)
        named = {"label": label, "name": np.full(len(keys), name), "key": keys}
        parts.append(named | found.columns() | {"df": np.ravel(found.df), "p": _tail_share(values).ravel()})
    return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}


def _tail_share(values: np.ndarray) -> np.ndarray:
    """Twice the share of draws on the rarer side of zero. One is added, since draws cannot show a chance of none."""
    rarer = np.minimum((values <= 0).sum(0), (values >= 0).sum(0))
    return np.minimum(2 * (rarer + 1) / (len(values) + 1), 1.0)


def _p(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    return 2 * stdtr(df, -abs(t))


def widen(table: pd.DataFrame | Columns) -> None:
    """Restore the uncertainty along a ridge that the draws were kept from following."""
    table["se"] *= table["widen"]
    for end in ("lower", "upper"):
        table[end] = table["estimate"] + (table[end] - table["estimate"]) * table["widen"]


def _add_robust(table: Columns, already_robust: bool, confidence: float) -> None:
    ratio = np.ones(len(table["se"])) if already_robust else table["robust_ratio"]
    df = table["robust_df"].clip(1)
    table["robust_se"] = table["se"] * ratio
    half_width = stdtrit(df, tails(confidence)[1]) * table["robust_se"]
    table["robust_lower"] = table["estimate"] - half_width
    table["robust_upper"] = table["estimate"] + half_width
    table["robust_p"] = _p(table["estimate"] / table["robust_se"], df)
    table["understated"] = (table["name"] == "coef") & is_understated(ratio, df)
    # People have lasting habits on single items, which the model's errors for per-item effects do not know of.
    clustered = np.isin(table["name"], ["item_coef", "item_deviation"]) & (ratio > 1)
    for column, wider in (("se", np.maximum), ("lower", np.minimum), ("upper", np.maximum), ("p", np.maximum)):
        table[column] = np.where(clustered, wider(table[column], table[f"robust_{column}"]), table[column])
