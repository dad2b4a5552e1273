"""Persons' scores with partial credit for the better wrong answers."""

from typing import Any

import numpy as np
import pandas as pd

from longirt.results.core.fitted import Fitted
from longirt.results.options.option_slopes import ranked_items
from longirt.results.persons.traits import on_input_rows


def option_scores(fit: Fitted, new: Any = None) -> pd.DataFrame:
    """Each row's partial-credit `score`, the number of items `answered` and, given a key, the number `correct`.

    An option earns its `credit` in `rank_options`, from 0 for an item's lowest slope to 1 for its highest. A skipped
    item earns nothing, nor does an option that nobody chose in the fit, and a row without answers is NaN. The score is
    the credits' sum, or under `score="mean"` or `"percent"` its share of the number of items. `new` is a table of
    other persons to score.
    """
    items = ranked_items(fit)
    coding = fit.outcome.item_coding()
    design = fit.design_for(new)
    codes = design.rows.codes
    credit = np.zeros((len(items), max(coding.n_categories) + 1))  # the last column is for the code -1, no answer
    for row, ranked in zip(credit, items.values(), strict=True):
        row[ranked.categories] = ranked.credits()
    unit = {"sum": 1, "mean": len(items), "percent": len(items) / 100}[fit.recipe.score]
    total = credit[np.arange(len(items)), codes].sum(1) / unit
    columns = {"score": np.where(design.answered, total, np.nan), "answered": (codes >= 0).sum(1)}
    if coding.key is not None:
        columns["correct"] = np.where(design.answered, (codes == coding.key).sum(1), np.nan)
    return on_input_rows(design, columns)
