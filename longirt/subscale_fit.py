"""`SubscaleFit`: a fit of several traits, with the methods of `Fit`."""

from longirt.arguments import require_choice
from longirt.checks.dropout import dropout
from longirt.checks.fit_indices import fit_indices
from longirt.checks.invariance import invariance
from longirt.checks.tipping import tipping_point
from longirt.fit_object import Fit
from longirt.results.core.fitted import Fitted
from longirt.results.core.unconverged import with_failure
from longirt.results.options.option_scores import option_scores
from longirt.results.options.ranking import rank_options
from longirt.results.population.item_parameters import item_parameters
from longirt.results.population.item_trends import item_trends
from longirt.results.population.measurement import information, reliability, score_table
from longirt.results.population.predict import predict
from longirt.results.scores.beside_scores import compare_with_scores
from longirt.results.subscales.contrast import contrast
from longirt.results.subscales.each import fitted_alone, for_each_trait
from longirt.results.subscales.persons import change, person_effects, traits


class SubscaleFit(Fit):
    """What `longirt.fit` returns for a formula with several traits. Its tables have a column `trait`.

    `contrast`, `traits`, `change` and `person_effects` use all subscales at once. The other results are for each
    subscale given its own answers, under the joint estimates, and `invariance` refits each alone.
    """

    def alone(self, trait: str) -> Fit:
        """That trait's items fitted by themselves, with the same formula, options and method."""
        require_choice("trait", trait, self.subscales)
        return Fit(**vars(fitted_alone(self, trait)))

    contrast = with_failure(contrast)  # type: ignore[assignment]
    traits = with_failure(traits)
    change = with_failure(change)
    person_effects = with_failure(person_effects)
    predict = with_failure(for_each_trait(predict))
    compare_with_scores = with_failure(for_each_trait(compare_with_scores))
    item_trends = with_failure(for_each_trait(item_trends))
    rank_options = with_failure(for_each_trait(rank_options))
    option_scores = with_failure(for_each_trait(option_scores))
    invariance = for_each_trait(invariance, refitted=True)
    dropout = for_each_trait(dropout)
    tipping_point = with_failure(for_each_trait(tipping_point))
    information = with_failure(for_each_trait(information))
    reliability = with_failure(for_each_trait(reliability))
    score_table = with_failure(for_each_trait(score_table))
    item_parameters = with_failure(for_each_trait(item_parameters))
    fit_indices = with_failure(for_each_trait(fit_indices))


def as_fit(fit: Fitted) -> Fit:
    return (SubscaleFit if fit.subscales else Fit)(**vars(fit))
