"""What a fit was free to choose. A test must allow for it, since estimates move towards the data."""

import numpy as np

from longirt.integration.posterior.likelihood import by_person_route
from longirt.model.parameters import Parameters
from longirt.results.core.directions import free_directions
from longirt.results.core.fitted import Fitted
from longirt.results.core.refit import rebuilt


def person_scores(fit: Fitted, parameters: Parameters) -> np.ndarray:
    """[person with responses, direction]: the gradients of their log-likelihoods."""
    model = rebuilt(fit)
    scores = by_person_route(model.specification.structure, model.data).scores(parameters, 0)[1]
    return scores @ free_directions(model, parameters)
