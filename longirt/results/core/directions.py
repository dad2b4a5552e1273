"""The directions in which a fit was free to move its parameters."""

import numpy as np
from scipy.linalg import null_space, orth

from longirt.model.build import Model
from longirt.model.layout import IN_THE_UNIT
from longirt.model.parameters import Parameters, flatten, unflatten


def free_directions(model: Model, parameters: Parameters, held: str | None = None) -> np.ndarray:
    """[flattened parameter, direction], orthonormal: without fixed values, the trait's unit, and any `held` site."""
    layout = model.layout
    moves = np.zeros((len(layout.constant), len(model.start)))
    np.add.at(moves, (np.arange(len(moves))[:, None], layout.source), layout.weight)
    if any(site.name == held for site in layout.sites):
        moves[:, layout.slice_of(str(held))] = 0.0
    directions = orth(moves)
    if not layout.unit_variance:
        return directions
    zeros = unflatten(np.zeros(len(moves)), layout.shapes)
    variances = {name: getattr(parameters, name) for name in IN_THE_UNIT}
    return directions @ null_space(flatten(zeros._replace(**variances))[None] @ directions)
