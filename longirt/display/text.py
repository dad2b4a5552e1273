"""Numbers, labels and units as a reader sees them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.scores import SCORES
from longirt.results.core.fitted import Fitted

FIXED = "fixed"
_ZERO = 1e-9
_CUT_OFFS = ("at_least", "at_most", "fall", "fall_points", "rise_points")
_UNITS = {"total": "points", "items": "points", "t_scores": "T-scores"}


def label(value: Any) -> str:
    """A visit, an arm or an id: 3 and not 3.0."""
    if isinstance(value, tuple):
        return ", ".join(map(label, value))
    return f"{value:{'.0f' if value.is_integer() else 'g'}}" if isinstance(value, float) else str(value)


def number(value: Any) -> str:
    """Two decimals, or two digits where those would show less."""
    if pd.isna(value):
        return ""
    decimals = 1 - int(np.floor(np.log10(float(f"{abs(value):.2g}")))) if _ZERO <= abs(value) < 0.1 else 2
    return f"{value:z,.{decimals}f}".replace("inf", "∞")


def span(lower: float, upper: float) -> str:
    if pd.isna(lower):
        return ""
    if np.isinf([lower, upper]).all():
        return "not bounded"
    is_fixed = upper - lower <= 1e-12 * abs(upper) or max(abs(lower), abs(upper)) < _ZERO
    return FIXED if is_fixed else f"{number(lower)} to {number(upper)}"


def interval_name(confidence: float) -> str:
    return f"{100 * confidence:g}% interval"


def p_value(p: float) -> str:
    return "" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def p_phrase(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p_value(p)}"


def total_name(fit: Fitted) -> str:
    recipe = fit.recipe
    if len(recipe.items) == 1:
        return recipe.items[0]
    keyed = recipe.coding is not None and (recipe.coding.choices or recipe.coding).key is not None
    names = (
        ("number correct", "share correct", "percent correct")
        if keyed
        else ("total score", "mean score", "score, 0 to 100")
    )
    return names[SCORES.index(recipe.score)]


def contrast_unit(keywords: Mapping[str, Any]) -> str:
    """Of the contrast with these keywords."""
    if any(keywords.get(name) is not None for name in _CUT_OFFS):
        return "shares of persons"
    return _UNITS.get(keywords.get("of", "total"), "units of the trait")


def trait_name(fit: Fitted) -> str:
    return f"trait ({fit.specification.trait_unit.removesuffix(' of the trait')})"
