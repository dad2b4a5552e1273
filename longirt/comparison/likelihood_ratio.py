"""AIC, BIC and likelihood-ratio tests."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from longirt.comparison.nesting import added_variances, is_nested
from longirt.comparison.same_data import Fits
from longirt.model.build import Model, build_model

_SLACK = 0.2  # how far below zero integration error can take a chi-square
_TESTS = ("chi-square", "boundary mixture", "boundary mixture, conservative")


def likelihood_table(fits: Fits) -> pd.DataFrame:
    """From the fewest parameters to the most."""
    fits = dict(sorted(fits.items(), key=lambda entry: entry[1].estimate.n_parameters))
    models = {name: build_model(fit.design, fit.options, bayesian=False) for name, fit in fits.items()}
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
        if nested := [other for other in fits if is_nested(models[other], models[name])]:
            small = max(nested, key=lambda other: (models[other].n_parameters, fits[other].loglik))
            row |= {"against": small, **_test(models[small], models[name], 2 * (fit.loglik - fits[small].loglik))}
        elif rows:
            has_scale = {model.specification.structure.has_scale for model in models.values()}
            is_scaled = len(has_scale) > 1 and fit.structure.has_scale
            row["test"] = "none: use scale_test()" if is_scaled else "none: not nested"
        rows.append(row)
    return pd.DataFrame(rows, list(fits))


def _test(small: Model, large: Model, chi_square: float) -> dict[str, Any]:
    if chi_square < -_SLACK:
        return {"warning": "It fits worse than a model nested in it, so it has missed its maximum and gets no test."}
    chi_square, df, variances = (
        max(chi_square, 0.0),
        large.n_parameters - small.n_parameters,
        added_variances(small, large),
    )
    p_value = _tail(df, chi_square)
    if variances > 0:  # exact for one added variance (Stram and Lee 1994), and an upper bound for more
        p_value = (p_value + _tail(df - 1, chi_square)) / 2
    return {"chi_square": chi_square, "df": df, "p_value": p_value, "test": _TESTS[np.clip(variances, 0, 2)]}


def _tail(df: int, chi_square: float) -> float:
    """With no degrees of freedom, all of the mass is at zero."""
    return float(chdtrc(df, chi_square)) if df else float(chi_square < 1e-4)
