"""AIC, BIC and likelihood-ratio tests."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from longirt.comparison.nesting import added_variances, is_nested, is_same
from longirt.comparison.same_data import Fits
from longirt.model.build import Model
from longirt.results.core.fitted import Fitted
from longirt.results.core.heterogeneity import without_heterogeneity
from longirt.results.core.refit import rebuilt

_SLACK = 0.2  # how far below zero integration error can take a chi-square
_TESTS = ("chi-square", "boundary mixture", "boundary mixture, conservative")


def likelihood_table(fits: Fits) -> pd.DataFrame:
    """From the fewest parameters to the most."""
    fits = dict(sorted(fits.items(), key=lambda entry: entry[1].estimate.n_parameters))
    models = {name: rebuilt(fit, heterogeneity=False) for name, fit in fits.items()}
    n_persons = min(fit.sizes.persons for fit in fits.values())  # a model without person terms may count each row
    rows: list[dict[str, Any]] = []
    for name, fit in fits.items():
        size = fit.estimate.n_parameters
        row = {
            "parameters": size,
            "loglik": fit.loglik,
            "aic": fit.aic,
            "bic": np.log(n_persons) * size - 2 * fit.loglik,
        }
        row |= {"against": "", "chi_square": np.nan, "df": np.nan, "p_value": np.nan, "test": "", "warning": ""}
        even = [other for other in fits if _adds_heterogeneity(fits[other], fit, models[other], models[name])]
        if even:
            chi_square = 2 * (fit.loglik - fits[even[0]].loglik)
            df = size - fits[even[0]].estimate.n_parameters
            row |= {"against": even[0], **_test(chi_square, df, 0), "test": "chi-square, conservative"}
        elif nested := [other for other in fits if is_nested(models[other], models[name])]:
            plain = {other: without_heterogeneity(fits[other]) for other in (name, *nested)}
            small = max(nested, key=lambda other: (models[other].n_parameters, plain[other].loglik))
            chi_square = 2 * (plain[name].loglik - plain[small].loglik)
            df = models[name].n_parameters - models[small].n_parameters
            row |= {"against": small, **_test(chi_square, df, added_variances(models[small], models[name]))}
            if row["test"] and (plain[name] is not fit or plain[small] is not fits[small]):
                row["test"] += ", of the formulas without heterogeneity"
        elif rows:
            has_scale = {model.specification.structure.has_scale for model in models.values()}
            is_scaled = len(has_scale) > 1 and fit.structure.has_scale
            row["test"] = "none: use scale_test()" if is_scaled else "none: not nested"
        rows.append(row)
    return pd.DataFrame(rows, list(fits))


def _adds_heterogeneity(small: Fitted, large: Fitted, small_plain: Model, large_plain: Model) -> bool:
    """Whether that is all that sets the two apart. Its terms are shrunk, so they count for less than their number."""
    is_added = small.specification.arms is None and large.specification.arms is not None
    return is_added and is_same(small_plain, large_plain)


def _test(chi_square: float, df: int, variances: int) -> dict[str, Any]:
    """`variances` is how many of the added parameters are variances that the smaller model holds at zero."""
    if chi_square < -_SLACK:
        return {"warning": "It fits worse than a model nested in it, so it has missed its maximum and gets no test."}
    chi_square = max(chi_square, 0.0)
    p_value = _tail(df, chi_square)
    if variances > 0:  # exact for one added variance (Stram and Lee 1994), and an upper bound for more
        p_value = (p_value + _tail(df - 1, chi_square)) / 2
    return {"chi_square": chi_square, "df": df, "p_value": p_value, "test": _TESTS[np.clip(variances, 0, 2)]}


def _tail(df: int, chi_square: float) -> float:
    """With no degrees of freedom, all of the mass is at zero."""
    return float(chdtrc(df, chi_square)) if df else float(chi_square < 1e-4)
