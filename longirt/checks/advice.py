"""A remedy as the call that applies it. The model is built first, so no call is advised that `fit` would refuse."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from longirt.data.caught import caught_warnings
from longirt.errors import LongirtError
from longirt.model.subscales.build import any_model
from longirt.results.core.fitted import Fitted


class Remedy(NamedTuple):
    purpose: str  # a sentence without its full stop
    change: str | Mapping[str, Any]  # another formula, or keywords of `fit`
    extends: bool = True  # it is a remedy only if it adds parameters


def advice(fit: Fitted, remedies: Iterable[Remedy], otherwise: str = "No option mends that.") -> str:
    """The first remedy that the fit can take. In its call, `...` stands for the fit's other arguments."""
    for remedy in remedies:
        if call := _call(fit, remedy):
            return f"{remedy.purpose}: {call}."
    return otherwise


def written(change: str | Mapping[str, Any]) -> str:
    if isinstance(change, str):
        return f"longirt.fit({change!r}, ...)"
    return f"longirt.fit(..., {', '.join(f'{name}={value!r}' for name, value in change.items())})"


def _call(fit: Fitted, remedy: Remedy) -> str | None:
    change = remedy.change
    formula = change if isinstance(change, str) else fit.recipe.formula
    keywords = {} if isinstance(change, str) else dict(change)
    try:
        with caught_warnings():  # about the table, and the fit has given them
            options = replace(fit.options, **keywords)
            model = any_model(formula, fit.design.frame, options, bayesian=fit.method == "nuts")
    except LongirtError:
        return None
    if remedy.extends and model.n_parameters <= fit.estimate.n_parameters:
        return None
    structure = model.specification.structure
    if fit.method == "reml" and (structure.visit_scale_varies or not structure.family.is_normal):
        change = keywords | {"method": "ml"}
    return written(change)
