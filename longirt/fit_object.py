"""`Fit`: the fitted model with everything that users call on it."""

from typing import TYPE_CHECKING

import pandas as pd

from longirt.checks.check import check
from longirt.checks.dropout import dropout
from longirt.checks.fit_indices import fit_indices
from longirt.checks.invariance import invariance
from longirt.checks.tipping import tipping_point
from longirt.display.notebook import notebook_table
from longirt.display.report import report
from longirt.results.core.datatree import to_datatree
from longirt.results.core.diagnostics import Diagnostics, diagnose
from longirt.results.core.fitted import Fitted
from longirt.results.core.printed import printed
from longirt.results.core.summary import summary_table
from longirt.results.core.uncertainty import CONFIDENCE
from longirt.results.core.unconverged import with_failure
from longirt.results.options.option_scores import option_scores
from longirt.results.options.ranking import rank_options
from longirt.results.options.ranking_comparison import compare_rankings
from longirt.results.persons.change import change
from longirt.results.persons.person_effects import person_effects
from longirt.results.persons.person_scale import erratic
from longirt.results.persons.traits import traits
from longirt.results.population.contrast import contrast
from longirt.results.population.item_parameters import item_parameters
from longirt.results.population.item_trends import item_trends
from longirt.results.population.measurement import information, reliability, score_table
from longirt.results.population.predict import predict
from longirt.results.scores.beside_scores import compare_with_scores
from longirt.results.storage.saved_fit import save
from longirt.study.scale_test import scale_test

if TYPE_CHECKING:
    from longirt.display.plots import Plots


class Fit(Fitted):
    """What `longirt.fit` returns. Printing it gives the model, its convergence and its estimates."""

    @property
    def diagnostics(self) -> Diagnostics:
        """Convergence, boundaries, and what was left out and why."""
        return diagnose(self)

    def summary(self, name: str | None = None, *, confidence: float = CONFIDENCE) -> pd.DataFrame:
        """`estimate`, `se`, the interval's `lower` and `upper`, and `p`, for all parameters or one variable's.

        `p` is two-sided, against zero, and goes with the interval. After NUTS it is twice the share of draws on the
        rarer side of zero. SDs and fixed values have none.

        A `warning` column appears if the fit has not converged. Where the person-robust errors are clearly larger than
        the model's, so do `robust_se`, `robust_lower`, `robust_upper` and `robust_p`, and the warning names the term to
        add.
        """
        return summary_table(self, name, confidence)

    def __repr__(self) -> str:
        return printed(self)

    traits = with_failure(traits)
    contrast = with_failure(contrast)
    predict = with_failure(predict)
    person_effects = with_failure(person_effects)
    change = with_failure(change)
    compare_with_scores = with_failure(compare_with_scores)
    item_trends = with_failure(item_trends)
    save = save
    to_datatree = to_datatree
    erratic = with_failure(erratic)
    scale_test = with_failure(scale_test)
    rank_options = with_failure(rank_options)
    compare_rankings = with_failure(compare_rankings)
    option_scores = with_failure(option_scores)
    check = with_failure(check)
    invariance = with_failure(invariance)
    dropout = with_failure(dropout)
    tipping_point = with_failure(tipping_point)
    information = with_failure(information)
    reliability = with_failure(reliability)
    score_table = with_failure(score_table)
    item_parameters = with_failure(item_parameters)
    fit_indices = with_failure(fit_indices)
    report = report
    _repr_html_ = notebook_table

    @property
    def plot(self) -> Plots:
        """Matplotlib figures, such as `fit.plot.trajectories()`."""
        from longirt.display.plots import Plots

        return Plots(self)
