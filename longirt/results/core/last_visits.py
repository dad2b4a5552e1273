"""The planned visits that each person came to."""

from typing import NamedTuple

import numpy as np

from longirt.formula.grouping import number_levels
from longirt.results.core.fitted import Fitted


class Attended(NamedTuple):
    """A row that the fit left out for a gap in a covariate still shows that its person came."""

    person: np.ndarray  # [input row]: -1 for someone with no row in the likelihood
    visit: np.ndarray  # [input row]: a place in the planned visits
    came: np.ndarray  # bool [input row]
    last: np.ndarray  # [person]: the place of their last visit with responses, or -1


def visits_attended(fit: Fitted) -> Attended:
    recipe = fit.recipe
    design = fit.design
    recipe.require("person")
    recipe.require("visits")
    known = design.frame[list(recipe.person_key)].notna().to_numpy().all(axis=1)
    number = np.full(len(known), -1)
    number[known] = number_levels(design.frame[known], recipe.person_key)[0]
    person_of = np.full(number.max() + 2, -1)
    person_of[number[design.position[design.answered]]] = design.rows.person[design.answered]
    person = person_of[number]
    visit = recipe.study.visit_of(design.frame[recipe.time])
    came = (person >= 0) & (visit >= 0) & recipe.outcome.any_response(design.frame)
    last = np.full(len(design.person_ids), -1)
    np.maximum.at(last, person[came], visit[came])
    return Attended(person, visit, came, last)
