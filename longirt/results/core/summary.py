"""The table of estimates."""

import pandas as pd

from longirt.arguments import require_choice
from longirt.results.core.diagnostics import diagnose
from longirt.results.core.entries import entries_at
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import COLUMNS
from longirt.results.core.unconverged import failure

_ROBUST = ["robust_se", "robust_lower", "robust_upper", "robust_p"]


def summary_table(fit: Fitted, name: str | None, confidence: float) -> pd.DataFrame:
    table = entries_at(fit, confidence)
    diagnostics = diagnose(fit)
    if name is None:
        table = table[table["name"] != "group_effect"]
    else:
        require_choice("name", name, list(dict.fromkeys(["coef", *table["name"]])))
        table = table[table["name"] == name]
    result = table[[*COLUMNS, "p"] + _ROBUST * bool(table["understated"].any())].copy()
    if message := failure(fit):
        result["warning"] = message
    elif table["understated"].any():
        advice = next(problem for problem in diagnostics.problems if "robust" in problem)
        result["warning"] = [advice * flagged for flagged in table["understated"]]
    if name is not None and len(table) and (axes := fit.posterior[name].dims[2:]):
        index = pd.MultiIndex.from_tuples(table["key"], names=axes)
        result.index = index if len(axes) > 1 else index.get_level_values(0)
    return result
