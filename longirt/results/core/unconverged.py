"""A fit that has not converged says so in every table of its numbers."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate

import pandas as pd

from longirt.results.core.diagnostics import diagnose
from longirt.results.core.fitted import Fitted


def failure(fit: Fitted) -> str:
    """Why the fit has not converged, or "" if it has."""
    return " ".join(problem for problem in diagnose(fit).problems if problem.startswith("NOT CONVERGED"))


def with_failure[**Arguments, Result](
    result: Callable[Concatenate[Fitted, Arguments], Result],
) -> Callable[Concatenate[Fitted, Arguments], Result]:
    """The same function of a fit. Where the fit has not converged, a table gets a column `warning` that says so."""

    @wraps(result)
    def marked(fit: Fitted, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        table = result(fit, *arguments, **keywords)
        if isinstance(table, pd.DataFrame) and (message := failure(fit)):
            table["warning"] = f"{message} " + table["warning"].fillna("") if "warning" in table else message
        return table

    return marked
