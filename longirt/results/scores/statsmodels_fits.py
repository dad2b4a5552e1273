"""statsmodels on the rows and columns of one of our score models, and its answer in a form that `contrast` takes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.caught import caught_warnings
from longirt.errors import LongirtError
from longirt.formula.rows import Rows
from longirt.model.scaling import constrained_basis
from longirt.results.core.fitted import Fitted
from longirt.results.scores.score_models import require_repeated_visits

Method = Callable[[Fitted, Rows, pd.Series, pd.DataFrame], Any]

_SAME_MAXIMUM = 0.01  # in log-likelihood


def refitted(ours: Fitted, method: Method) -> tuple[Fitted, Any]:
    """Our fit with the coefficients and covariance that `method` finds, and statsmodels' own result."""
    ours.refuse_survey("statsmodels", "weights", "cluster")
    rows = ours.design.used
    basis, free = constrained_basis(rows.fixed, ours.design.constraints)  # for randomized arms
    columns = pd.DataFrame(rows.fixed @ basis, columns=[ours.recipe.fixed_names[term] for term in free])
    try:
        with caught_warnings():  # its boundary warnings depend on the units, so results are judged here
            result = method(ours, rows, pd.Series(rows.score, name=ours.recipe.items[0]), columns)
            covariance = np.asarray(result.cov_params())[: len(free), : len(free)]
        root = np.linalg.cholesky(np.asarray_chkfinite(covariance))
    except LongirtError:
        raise
    except (ValueError, ArithmeticError) as error:
        raise LongirtError(f"statsmodels finds no standard errors here ({error}).") from error
    to_ours = np.linalg.inv(ours.specification.scaling.fixed[free])
    coef = np.asarray(result.params)[: len(free)]
    df = result.df_resid if result.use_t else np.inf
    return _with_coefficients(ours, to_ours @ coef, to_ours @ root, df), result


def _with_coefficients(fit: Fitted, coef: np.ndarray, root: np.ndarray, df: float) -> Fitted:
    """Two draws for each coefficient give any linear function exactly the variance that `root` implies."""
    steps = np.sqrt(len(coef)) * np.vstack([root.T, -root.T])
    point = fit.estimate.point._replace(coef=coef)
    draws = point.take(None).take(np.zeros(len(steps), int))._replace(coef=coef + steps)
    normal = {"tail_scale": np.ones(len(steps)), "satterthwaite": None, "degrees_of_freedom": df, "widening": 1.0}
    return replace(fit, estimate=replace(fit.estimate, point=point, draws=draws, clustering=None, **normal))  # type: ignore[arg-type]


def mixedlm(ours: Fitted, rows: Rows, score: pd.Series, columns: pd.DataFrame) -> Any:
    """`MixedLM` by REML from our maximum. From its own start it can stop far short and still report convergence."""
    from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

    recipe = ours.recipe
    point = ours.estimate.point
    if recipe.groups or not ours.structure.is_plain or not recipe.person_names or not ours.specification.has_residual:
        raise LongirtError(
            "It is run for effects of persons alone, beside a residual. The row 'mixed' has this formula."
        )
    relative = point.person_factor / point.item[0, 0]
    mapping = ours.specification.scaling.person
    within = np.zeros(relative.shape)
    for block in recipe.person_blocks:
        within[np.ix_(block, block)] = 1
    covariance = mapping @ (relative @ relative.T + 1e-8 * np.eye(len(relative))) @ mapping.T  # off any boundary
    start = MixedLMParams.from_components(np.zeros(columns.shape[1]), covariance)
    free = None if within.all() else MixedLMParams.from_components(np.ones(columns.shape[1]), cov_re_sqrt=within)
    model = MixedLM(score, columns, rows.person, pd.DataFrame(rows.person_design, columns=list(recipe.person_names)))
    result = model.fit(start_params=start, free=free, reml=True, method="bfgs")
    if not abs(gain := result.llf - model.loglike(start)) < _SAME_MAXIMUM:
        raise LongirtError(f"NOT CONVERGED: its log-likelihood ends {gain:.3g} from that of the row 'mixed'.")
    return result


def ols(ours: Fitted, rows: Rows, score: pd.Series, columns: pd.DataFrame) -> Any:
    from statsmodels.regression.linear_model import OLS

    return OLS(score, columns).fit()


def gee(ours: Fitted, rows: Rows, score: pd.Series, columns: pd.DataFrame) -> Any:
    """An exchangeable working correlation within persons, and sandwich errors."""
    from statsmodels.genmod.cov_struct import Exchangeable
    from statsmodels.genmod.generalized_estimating_equations import GEE

    require_repeated_visits(ours)
    # Its stopping rule is on the score equations, which are in the data's units.
    tolerance = 1e-7 * np.abs(columns.to_numpy()).max() * max(score.std(), 1 / score.std())
    result = GEE(score, columns, rows.person, cov_struct=Exchangeable()).fit(ctol=tolerance)
    if result is None or not result.converged:
        raise LongirtError("NOT CONVERGED: its iterations did not settle.")
    return result
