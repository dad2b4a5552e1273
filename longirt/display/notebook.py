"""A fit as a compact table in a notebook. It needs no Matplotlib."""

import pandas as pd

from longirt.display.tables import TEMPLATES, Table, table
from longirt.results.core.diagnostics import diagnose
from longirt.results.core.entries import entries
from longirt.results.core.fitted import Fitted
from longirt.results.core.printed import heading, main_estimates
from longirt.results.core.uncertainty import COLUMNS, CONFIDENCE
from longirt.results.population.headline import headline

_ITEM_PARAMETERS = ("discrimination", "threshold", "option_slope", "option_intercept")


def notebook_table(fit: Fitted) -> str:
    """HTML with the model, its warnings, its answer, effects and variances, and without effects its items."""
    tables = _answer(fit) + estimates(fit) + (_items(fit) if "coef" not in fit.posterior else [])
    template = TEMPLATES.get_template("notebook.html")
    return template.render(lines=heading(fit), problems=diagnose(fit).problems, tables=tables)


def _answer(fit: Fitted) -> list[Table]:
    if (found := headline(fit)) is None:
        return []
    return [table(found.caption, found.table[[*COLUMNS, "p"]].rename_axis("contrast").reset_index())]


def _items(fit: Fitted) -> list[Table]:
    """One parameter to a row, so that long labels do not widen the table."""
    known = entries(fit)
    rows = known[known["name"].isin(_ITEM_PARAMETERS)]
    labels = {
        "item": [key[0] for key in rows["key"]],
        "parameter": [
            " ".join([name.replace("_", " "), *key[1:]]) for name, key in zip(rows["name"], rows["key"], strict=True)
        ],
    }
    by_item = pd.Index(fit.recipe.items).get_indexer(pd.Index(labels["item"])).argsort(kind="stable")
    frame = rows.assign(**labels)[[*labels, *COLUMNS]].iloc[by_item]
    return [table("Items", frame, 2)] if len(frame) else []


def estimates(fit: Fitted, confidence: float = CONFIDENCE) -> list[Table]:
    """The effects and the variances."""
    tables = []
    for caption, rows in main_estimates(fit, confidence).items():
        columns = COLUMNS + ["robust_lower", "robust_upper"] * bool(rows["understated"].any())
        tables.append(table(caption, rows[columns].reset_index(), confidence=confidence))
    return tables
