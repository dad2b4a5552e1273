"""What a fit found about uneven effects, and the fit that a contrast between other groups needs."""

from typing import Any

import numpy as np
from scipy.special import stdtr

from longirt.model.parameters import Parameters
from longirt.model.predictor import Data
from longirt.results.core.entries import entries
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import FEW_VALUES, enrolled
from longirt.results.core.refit import with_options
from longirt.results.core.uncertainty import holm
from longirt.wording import joined

_ALPHA = 0.05


def uneven_between(fit: Fitted, *variables: str) -> Fitted:
    """The fit, refitted if any of these marks groups between which it takes every difference to be one even shift."""
    changed = uneven_options(fit, *variables)
    return with_options(fit, **changed) if changed else fit


def uneven_options(fit: Fitted, *variables: str, new_group: str | None = None) -> dict[str, Any]:
    """What to change in the fit's options for that, and for a `new_group` that a refit adds to the formula."""
    recipe = fit.recipe
    if fit.options.heterogeneity is False or not recipe.has_items:
        return {}

    def marks_groups(name: str) -> bool:
        if name in (recipe.time, *recipe.study.timed) or name not in recipe.parsed.fixed.variables:
            return False
        return name in recipe.levels or enrolled(fit)[name].nunique() <= FEW_VALUES

    groups = fit.options.uneven_groups(recipe)
    added = [name for name in variables if name not in groups and marks_groups(name)]
    added += [new_group] if new_group and new_group not in groups else []
    return {"heterogeneity": (*groups, *added)} if added else {}


def without_heterogeneity(fit: Fitted) -> Fitted:
    is_even = all(part.specification.arms is None for part in fit.subscales.values() or [fit])
    return fit if is_even else with_options(fit, heterogeneity=False)


def items_without_own_effect(fit: Fitted, data: Data, row: np.ndarray) -> list[str]:
    """The items whose own terms are the same at every level. `row` [setting, level, person] is in `data`."""
    differs = np.ptp(data.item_design[row], axis=1).max((0, 1), initial=0) > 1e-9
    draws = fit.estimate.draws.item
    has_own = draws[:2, :, draws.shape[-1] - len(differs) :][..., differs].any((0, 2))
    return [item for item, own in zip(fit.recipe.items, has_own, strict=True) if not own and len(has_own) > 1]


def findings(fit: Fitted) -> list[str]:
    """How much more persons vary in each arm than in the control, and which items moved more than the rest."""
    if (arms := fit.specification.arms) is None:
        return []
    table = entries(fit)
    what = "changes from the first visit to the last" if arms.follows_change else "traits"
    lines = [
        f"Persons' {what} vary {row.estimate:.2f} times as much in {row.key[0]} as in {arms.labels[0]} (95% interval "
        f"{row.lower:.2f} to {row.upper:.2f})."
        for row in table[table["name"].isin(["change_sd_ratio", "trait_sd_ratio"])].itertuples()
    ]
    return lines + (_item_findings(fit) if "item_deviation" in fit.posterior else [])


def _item_findings(fit: Fitted) -> list[str]:
    arms = fit.specification.arms
    scaling = fit.specification.scaling
    assert arms is not None
    rows = arms.fixed[:, 1] - arms.fixed[:, 0] if arms.follows_change else arms.fixed[:, 0]
    columns = (rows[1:] - rows[0]) @ scaling.item[: rows.shape[1]]  # [treated arm, item term]

    def beyond_the_common_effect(draws: Parameters) -> np.ndarray:
        return draws.item[..., -columns.shape[1] :] @ columns.T

    found = fit.interval(beyond_the_common_effect)
    is_tested = found.se > 0
    is_flagged = np.zeros(is_tested.shape, bool)
    statistic = np.abs(found.estimate[is_tested] / found.scale[is_tested])
    is_flagged[is_tested] = holm(2 * stdtr(found.df[is_tested], -statistic)) < _ALPHA
    if not is_flagged.any():
        return ["No item differs between the arms by more or less than the common effect, beyond chance."]
    lines = []
    for arm in np.flatnonzero(is_flagged.any(0)):
        sizes = found.estimate[:, arm]
        flagged = [item for item in np.argsort(-np.abs(sizes)) if is_flagged[item, arm]]
        listing = joined([f"{fit.recipe.items[item]} ({sizes[item]:+.2f})" for item in flagged])
        lines.append(
            f"In {arms.labels[1 + arm]} against {arms.labels[0]}, some items moved apart from the common effect: "
            f"{listing}. contrast(of='items') gives each in points."
        )
    return lines
