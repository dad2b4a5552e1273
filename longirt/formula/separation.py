"""Terms that set apart a group whose every answer is at one end of the scale."""

import numpy as np

from longirt.formula.design import Design


def separating_terms(design: Design) -> list[str]:
    """The fixed terms with two values, one of which has only lowest answers or only highest. No data bound these."""
    recipe = design.recipe
    rows = design.used
    if recipe.outcome.responses != "ordered" or recipe.coding is None or recipe.coding.types:
        return []
    ends = [
        ((rows.codes == end) | (rows.codes < 0)).all(axis=1) for end in (0, np.array(recipe.coding.n_categories) - 1)
    ]
    found = []
    for name, column in zip(recipe.fixed_names, rows.fixed.T, strict=True):
        low = column == column.min()
        high = column == column.max()
        if (low != high).all() and any(at_end[side].all() for at_end in ends for side in (low, high)):
            found.append(name)
    return found
