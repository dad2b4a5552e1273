"""What the report says about the items: their parameters, curves and information."""

import textwrap
from functools import partial
from typing import Any

import pandas as pd

from longirt.display import (
    item_plots,
    scale_plots,
    style,
)
from longirt.display.blocks import Blocks, Note, Request
from longirt.display.pictures import Gallery, picture
from longirt.display.tables import cross_table, table
from longirt.display.text import number
from longirt.results.core.entries import entries_at
from longirt.results.core.printed import item_columns
from longirt.results.core.uncertainty import COLUMNS
from longirt.results.options.ranking import rank_options
from longirt.results.population.measurement import category_curves, reliability, score_table

_MOST_CURVES = 48
_MOST_UNFOLDED = 20  # items


def parameters(request: Request) -> Blocks:
    found = entries_at(request.fit, request.confidence)
    items = list(request.fit.recipe.items)
    for name, values in request.fit.posterior.items():
        rows = found[found["name"] == name]
        if "item" not in values.dims or rows.empty:
            continue
        caption = str(name).replace("_", " ").replace("coef", "effect").capitalize()
        folded = len(items) > _MOST_UNFOLDED or name == "item_deviation"
        if values.dims[-1] == "item":
            rows = rows.assign(item=[item for (item,) in rows["key"]])
            yield table(
                caption, request.with_labels(rows[["item", *COLUMNS]]), folded=folded, confidence=request.confidence
            )
        else:
            cells = [f"{number(estimate)} ({number(se)})" for estimate, se in rows[["estimate", "se"]].values]
            wide = pd.Series(cells, pd.MultiIndex.from_tuples(rows["key"])).unstack(fill_value="")
            wide = wide.reindex(item_columns(request.fit, str(name)), axis=1).loc[
                [item for item in items if item in wide.index]
            ]
            yield cross_table(f"{caption}: estimate (SE)", wide.rename(index=request.item), "item", folded=folded)


def rankings(request: Request) -> Blocks:
    if "option_slope" in request.fit.posterior:
        yield table(
            "Options by slope (>: probability 0.975 or more; >=: 0.8; =: less)", rank_options(request.fit, by="item")
        )


def curves(request: Request) -> Blocks:
    if request.fit.recipe.has_items:
        fit = request.fit
        items = fit.recipe.items
        along = category_curves(fit)

        def draw(item: str, ax: Any) -> None:
            item_plots.draw_curves(fit, along, item, ax)
            wording = style.literal(request.labels.get(item, item), 2 * style.TITLE)
            style.legend(ax, textwrap.fill(wording, style.TITLE + 6, break_long_words=False))

        keyed = fit.outcome.item_coding().key is not None
        yield "The probability of each answer along the trait." + " The thick line is the key." * keyed
        pictures = [picture(f"Curves of {item}", partial(draw, item), style.PANEL) for item in items[:_MOST_CURVES]]
        yield Gallery(pictures, small=True)
        if len(items) > _MOST_CURVES:
            yield Note("absent", f"These are the first {_MOST_CURVES} items. plot.curves(items) draws any others.")


def measurement(request: Request) -> Blocks:
    fit = request.fit
    if fit.recipe.has_items:
        caption = "Information from one visit. The standard error of measurement is one over its square root."
        pictures = [picture(caption, partial(item_plots.information, fit))]
        if len(fit.recipe.items) > len(style.COLOURS):
            pictures.append(picture("The items alone.", partial(item_plots.information, fit, test=False)))
        if fit.structure.has_scale:
            pictures.append(picture("Each person's scale against their trait.", partial(scale_plots.epsilon, fit)))
        yield Gallery(pictures)
        found = reliability(fit).rename(columns={"trait": "of the trait", "total": "of the total"})
        yield table("Reliability of one visit", found)
        if fit.outcome.has_totals and not fit.outcome.has_numbers:
            yield table(
                "From total score to trait",
                score_table(fit, confidence=request.confidence),
                folded=True,
                confidence=request.confidence,
            )
