"""Items as papers table them: logit = slope * (trait - difficulty)."""

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.model.parameters import Parameters
from longirt.model.report import cut_labels
from longirt.results.core.entries import entries_at, widen
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import COLUMNS, CONFIDENCE

_NAMES = {
    "discrimination": "a",
    "guessing": "g",
    "item_intercept": "intercept",
    "residual_sd": "residual_sd",
    "dispersion": "dispersion",
}


def item_parameters(fit: Fitted, *, confidence: float = CONFIDENCE) -> pd.DataFrame:
    """Each item's slope `a` and its difficulties `b1`, `b2`..., which are its thresholds over its discrimination.

    As for `summary()`, the trait is zero where all covariates are. Guessing is `g`. A continuous or count item has an
    `intercept`, and a `residual_sd` or `dispersion`, in place of difficulties.

    Returns:
        `item`, `parameter`, the `cut` between categories that a difficulty belongs to, `estimate`, `se`, and the
        interval's `lower` and `upper`.
    """
    if "discrimination" not in fit.posterior or fit.structure.effects_on_offset:
        raise LongirtError("This model has no slopes and difficulties on one trait. Use summary() for its parameters.")
    known = entries_at(fit, confidence)
    plain = known[known["name"].isin(_NAMES)]
    numbers = np.where(plain["name"] == "discrimination", 0, np.inf)
    table = plain.assign(
        item=[key[0] for key in plain["key"]], parameter=plain["name"].map(_NAMES), cut="", number=numbers
    )
    table = pd.concat([table, _difficulties(fit, confidence)]) if "threshold" in fit.posterior else table
    table["place"] = pd.Index(fit.recipe.items).get_indexer(pd.Index(table["item"]))
    return table.sort_values(["place", "number"])[["item", "parameter", "cut", *COLUMNS]].reset_index(drop=True)


def _difficulties(fit: Fitted, confidence: float) -> pd.DataFrame:
    items = list(fit.recipe.items)
    known = entries_at(fit, confidence)

    def difficulties(draws: Parameters) -> np.ndarray:
        found = fit.quantities(draws)
        slopes = found["discrimination"].values
        return found["threshold"].values.reshape(*slopes.shape, -1) / slopes[..., None]

    slopes, thresholds = (known[known["name"] == name] for name in ("discrimination", "threshold"))
    slopes = slopes.assign(item=items)
    cuts = list(fit.posterior["cut"].values) if "cut" in fit.posterior else [""]
    every = pd.MultiIndex.from_product([items, cuts], names=["item", "cut"])
    own = [(key[0], "".join(key[1:])) for key in thresholds["key"]]
    table = pd.DataFrame(fit.interval(difficulties, confidence=confidence).columns(), every).loc[own].reset_index()
    slope_of = slopes.set_index("item").loc[table["item"]]
    if "widen" in known:
        table["widen"] = np.maximum(thresholds["widen"].to_numpy(), slope_of["widen"].to_numpy())
        widen(table)
    is_unbounded = np.isinf(thresholds["se"].to_numpy()) | np.isinf(slope_of["se"].to_numpy())
    table.loc[is_unbounded, COLUMNS[1:]] = [np.inf, -np.inf, np.inf]
    labels = dict(zip(items, cut_labels(fit.outcome.item_coding()), strict=True))
    table["number"] = [1 + labels[item].index(cut) if cut else 1 for item, cut in own]
    return table.assign(parameter="b" + table["number"].astype(str))
