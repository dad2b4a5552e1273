"""Which way a model's latent variables are integrated out. The fast routes are each tested against the general one."""

from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.integration.routes.grid.marginal import GridMarginal, shares_a_grid
from longirt.integration.routes.nested.marginal import Marginal
from longirt.integration.routes.nested.rules import MAX_EXACT_EFFECTS
from longirt.integration.routes.nested.walk import Walk
from longirt.model.predictor import Data, Structure

Route = Marginal | GeneralMarginal


def needs_general_route(structure: Structure, n_effects: int) -> bool:
    """Nested quadrature needs visits that are independent given a few effects of the person."""
    return not structure.is_plain or (n_effects > MAX_EXACT_EFFECTS and not structure.family.is_normal)


def by_person_route(structure: Structure, data: Data, *, walk: bool = False) -> Route:
    """For rows sorted by person: the quickest route that gives each person their own points.

    `walk` is for one computation that calls it many times, at parameters that lie near each other.
    """
    if needs_general_route(structure, data.person_design.shape[1]):
        return GeneralMarginal(structure, data)
    return Walk(structure, data) if walk else Marginal(structure, data)


def marginal_for(structure: Structure, data: Data) -> Route:
    """For rows sorted by person: the quickest marginal likelihood for one search, or for one pass over the draws."""
    if shares_a_grid(structure, data):
        return GridMarginal(structure, data)
    return by_person_route(structure, data, walk=True)
