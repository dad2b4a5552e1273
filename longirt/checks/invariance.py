"""Response shift and differential item functioning: does each item mean the same at every time and in every group?"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from longirt.checks.ladder import Ladder
from longirt.checks.remedies import with_term
from longirt.checks.screens import Screen, screens, with_effects
from longirt.errors import LongirtError
from longirt.formula.design import Design
from longirt.model.build import build_model
from longirt.model.named import MODELS
from longirt.model.parameters import Parameters
from longirt.results.core.fitted import Fitted
from longirt.results.core.occasions import last_visit, shown_values
from longirt.results.core.refit import fit_model
from longirt.results.core.uncertainty import CONFIDENCE, holm, tails
from longirt.results.population.contrast import contrast
from longirt.wording import counted, joined, listed

_ALPHA = 0.05
_KINDS = np.array(["shift", "slope", "thresholds"])
_SHARES = np.array([0.5, 0.25, 0.25])  # of an item's error rate, for each kind of change


@dataclass(frozen=True, repr=False)
class Invariance:
    """What `fit.invariance()` returns. Printing it gives the `statement`.

    Attributes:
        items: `item`; `p` for its shift, which is NaN if that is in the fit already; `p_slope`; `p_thresholds` for
            their spacing; `p_adjusted` over the three tests and the items (Holm); `flagged` where that is under 0.05;
            and the kind of change that it `differs_in` most clearly. Each item is judged against the unflagged ones.
        effects: `item`, `term`, and the shift's `estimate`, `se`, `lower` and `upper`, clustered by person and in the
            units of `item_coef`. They are one Newton step from the fit, so a large effect is approximate.
        item_effects: The value of `item_effects=` that frees the shifted items. It adds none if every item is flagged.
        discrimination_effects: The same for `discrimination_effects=` and the items whose slope changes.
        contrast: The columns of `fit.contrast` up to `upper`, with the flagged items freed; the `original` estimate;
            how far it `moved`; and `trait_only`, the part that is left without the flagged items' own effects. None if
            nothing was refitted.
        statement: The findings, one to a line.
    """

    items: pd.DataFrame
    effects: pd.DataFrame
    item_effects: dict[str, str]
    discrimination_effects: dict[str, str]
    contrast: pd.DataFrame | None
    statement: str
    _models: Callable[[], pd.DataFrame]
    _points: Callable[[], pd.DataFrame]

    @property
    def ladder(self) -> pd.DataFrame:
        """The configural, metric, scalar and partial models over the variable's levels, fitted when first read.

        `model`, `loglik`, `parameters`, `aic`, `bic`, and the likelihood ratio `chi2` on `df` `against` a freer model,
        with its `p`. Where persons have several rows, `p` allows for that, `scaling` is the factor by which it
        inflates `chi2`, and there is no `aic` or `bic`. The partial model frees the flagged items, if there are any.
        """
        return self._models()

    @property
    def points(self) -> pd.DataFrame:
        """How many points higher each `item` is answered at each `level` than the same persons would at `reference`.

        `anchor` marks the items that link the levels. `estimate`, `se`, `lower` and `upper` are from the ladder's last
        model with that item set free.
        """
        return self._points()

    def __repr__(self) -> str:
        return self.statement


def invariance(fit: Fitted, variable: str, *, refit: bool = True, confidence: float = CONFIDENCE) -> Invariance:
    """Test every item for an effect of `variable` beyond the one through the trait.

    The effect may shift the item, or change its slope or single thresholds. Where no item has one, some item is
    flagged in about 5% of studies or fewer, also when persons have lasting habits on items.

    Args:
        variable: A covariate of the formula, such as "week" or "arm", or terms in them, such as "C(week)" for any
            pattern over visits or "week * arm".
        refit: If items change, fit again with them freed, to show how far the contrast at the last visit moves.
        confidence: The level of the intervals. Items are flagged at 5% whatever it is.
    """
    return invariances(fit, [variable], refit=refit, confidence=confidence)[variable]


def invariances(fit: Fitted, variables: list[str], *, refit: bool, confidence: float) -> dict[str, Invariance]:
    """`invariance` for each of some different variables, in about the time of one."""
    fit.refuse_survey("invariance()", "weights", "cluster")
    tails(confidence)
    texts = [f"`{name}`" if name in fit.recipe.variables and not name.isidentifier() else name for name in variables]
    parts = zip(variables, texts, screens(fit, texts), strict=True)
    return {variable: _judged(fit, variable, text, screen, refit, confidence) for variable, text, screen in parts}


def _judged(fit: Fitted, variable: str, text: str, screen: Screen, refit: bool, confidence: float) -> Invariance:
    terms, shifts, _ = screen
    names = fit.recipe.items
    freed = _stepwise(screen, len(names))
    estimate, se, _ = map(np.array, zip(*(shifts.test(item, freed) for item in range(len(names))), strict=True))
    p = np.array([screen.p_values(item, freed) for item in range(len(names))])
    items = _item_table(names, p)
    effects = items[["item"]].merge(pd.DataFrame({"term": terms}), how="cross")
    estimate = estimate.ravel()
    se = se.ravel()
    reach = stdtrit(shifts.df, tails(confidence)[1])
    effects = effects.assign(estimate=estimate, se=se, lower=estimate - reach * se, upper=estimate + reach * se)

    shifted, sloped = _changed(items, freed)
    keywords, advice = _remedy(fit, text, items, shifted, sloped)
    moved = None
    lines = _findings(variable, items, effects) + advice
    if refit and any(value != getattr(fit.recipe, name) for name, value in keywords.items()):
        if fit.recipe.models_time and not fit.recipe.study.ordered:
            lines.append("How far the contrast at the last visit moves is not shown: give their order in visits=.")
        elif fit.outcome.has_totals:
            moved, line = _moved_contrast(fit, keywords, text, terms, confidence)
            lines.append(line)
    ladder = _LadderOnDemand(fit, text, sloped, items["flagged"].to_numpy(), confidence)
    effects_freed = keywords["item_effects"], keywords["discrimination_effects"]
    return Invariance(items, effects, *effects_freed, moved, "\n".join(lines), ladder.models, ladder.points)


def _remedy(
    fit: Fitted, text: str, items: pd.DataFrame, shifted: np.ndarray, sloped: np.ndarray
) -> tuple[dict[str, dict[str, str]], list[str]]:
    """The keywords of `fit` that free what the model can, and the lines that say so."""
    takes = () if fit.structure.effects_on_offset else MODELS[fit.options.model].options
    marks = {"item_effects": shifted & ("item_effects" in takes)}
    marks["discrimination_effects"] = sloped & ("discrimination_effects" in takes and not fit.options.paper_priors)
    keywords = {
        name: with_term(getattr(fit.recipe, name), items["item"][own].tolist(), text) for name, own in marks.items()
    }
    calls = [f"{name}={keywords[name]}" for name, own in marks.items() if own.any()]
    lines = [f"To free them, fit with {', '.join(calls)}."] * bool(calls)
    left = items["item"][(items["differs_in"] == "thresholds") | (sloped & ~marks["discrimination_effects"])]
    if len(left) and not _all_flagged(items):
        lines.append(f"No option frees the change in {joined(left.tolist())}. Compare with a fit that leaves that out.")
    return keywords, lines


def _changed(items: pd.DataFrame, freed: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """bool [item]: whose shift to free, and whose slope. Beside the clearest change, Bonferroni's limit decides."""
    is_freed = items["flagged"] & items.index.isin(freed) & (not _all_flagged(items))
    limit = _ALPHA / len(items)
    sloped = is_freed & ((items["differs_in"] == "slope") | (items["p_slope"] < limit))
    shifted = is_freed & ((items["differs_in"] == "shift") | (sloped & (items["p"] < limit)))
    return shifted.to_numpy(), sloped.to_numpy()


def _variables(fit: Fitted, text: str) -> tuple[str, ...]:
    first = fit.recipe.items[0]
    return replace(fit.recipe, item_effects={first: text}).parsed.item_effects[first].variables


@dataclass
class _LadderOnDemand:
    fit: Fitted
    text: str
    sloped: np.ndarray
    flagged: np.ndarray
    confidence: float

    def models(self) -> pd.DataFrame:
        return self._ladder.models

    def points(self) -> pd.DataFrame:
        return self._ladder.points

    @cached_property
    def _ladder(self) -> Ladder:
        """Items that have effects of this column in the fit are freed too."""
        recipe = self.fit.recipe
        names = _variables(self.fit, self.text)
        if len(names) != 1:
            raise LongirtError(
                f"The ladder is over the levels of one column, and {self.text!r} has {listed(names)}. Name one."
            )
        own_slope, own_shift = (
            np.array([item in effects and names[0] in effects[item].variables for item in recipe.items])
            for effects in (recipe.parsed.discrimination_effects, recipe.parsed.item_effects)
        )
        return Ladder(self.fit, names[0], self.sloped | own_slope, self.flagged | own_shift, self.confidence)


def _weighted(p: np.ndarray) -> np.ndarray:
    """[item, kind]: Bonferroni's adjustment over the kinds that could be tested, and infinite for the others."""
    tested = np.isfinite(p)
    return np.where(tested, p * (tested @ _SHARES)[:, None] / _SHARES, np.inf)


def _stepwise(screen: Screen, n_items: int) -> list[int]:
    """Free the clearest item and test the rest again, since a changed item makes the others seem to change back."""
    freed: list[int] = []
    while len(rest := [item for item in range(n_items) if item not in freed]) > 2:
        p = _weighted(np.array([screen.p_values(item, freed) for item in rest])).min(1)
        if p.min() >= _ALPHA / max(np.isfinite(p).sum(), 1):
            break
        freed.append(rest[p.argmin()])
    return freed


def _item_table(names: tuple[str, ...], p: np.ndarray) -> pd.DataFrame:
    weighted = _weighted(p)
    tested = np.isfinite(p).any(1)
    adjusted = np.full(len(p), np.nan)
    adjusted[tested] = holm(weighted[tested].min(1))
    flagged = adjusted < _ALPHA
    table = pd.DataFrame({"item": names, "p": p[:, 0], "p_slope": p[:, 1], "p_thresholds": p[:, 2]})
    return table.assign(
        p_adjusted=adjusted, flagged=flagged, differs_in=np.where(flagged, _KINDS[weighted.argmin(1)], "")
    )


def _all_flagged(items: pd.DataFrame) -> bool:
    """Whether no item is left that is known to stay put. One whose shift is in the fit does not count."""
    return bool((items["flagged"] | items["p"].isna()).all() and items["p"].notna().any())


def _findings(variable: str, items: pd.DataFrame, effects: pd.DataFrame) -> list[str]:
    n_tested = int(items["p_adjusted"].notna().sum())
    flagged = items[items["flagged"]]
    if not n_tested:
        return [f"No item could be tested for {variable}: there are too few persons or answers."]
    if flagged.empty:
        kinds = zip(("level", "slope", "thresholds"), ("p", "p_slope", "p_thresholds"), strict=True)
        tested = joined([kind for kind, column in kinds if items[column].notna().any()])
        return [f"None of the {counted(n_tested, 'item')} tested shifts with {variable} beyond chance, in {tested}."]
    sizes = effects.set_index("item")["estimate"]
    listing = [
        item + (f" ({kind})" if kind != "shift" else f" ({sizes[item]:+.2g})" if len(effects) == len(items) else "")
        for item, kind in zip(flagged["item"], flagged["differs_in"], strict=True)
    ]
    lines = [f"{len(flagged)} of {n_tested} items shift with {variable} against the others: {joined(listing)}."]
    if _all_flagged(items):
        lines.append(
            "No item is left to anchor the scale, so freeing some would settle nothing. Check that the formula lets "
            f"the trait itself follow {variable}, and choose anchors by content."
        )
    elif 2 * len(flagged) >= len(items):
        lines.append(
            "With half or more flagged, the data cannot say which items stayed put. Choose anchors by content."
        )
    return lines


def _moved_contrast(
    fit: Fitted, keywords: dict[str, Any], text: str, terms: tuple[str, ...], confidence: float
) -> tuple[pd.DataFrame, str]:
    design = Design.from_recipe(with_effects(fit, **keywords), fit.design.frame, warn=False)
    model = build_model(design, replace(fit.options, **keywords), bayesian=fit.method == "nuts")
    freed = fit_model(model, fit.method, robust=fit.estimate.robust)
    variable, question = _main_question(fit, _variables(fit, text)[-1])
    fits = fit, freed, _without(freed, terms)
    original, table, trait_only = (contrast(one, variable, **question, confidence=confidence) for one in fits)
    table = table.loc[:, :"upper"].assign(original=original["estimate"])
    table = table.assign(moved=table["estimate"] - table["original"], trait_only=trait_only["estimate"])
    row = table.iloc[-1:].to_dict("records")[0]
    where = "".join(f" at {name} = {value}" for name, value in question["at"].items())
    return table, (
        f"Freed, the contrast of {variable} {row['level']} with {row['reference']}{where} goes from "
        f"{row['original']:.2f} to {row['estimate']:.2f} points, of which {row['trait_only']:.2f} is through the trait."
        + ("" if freed.estimate.converged else " That fit did not converge, so do not rely on these figures.")
    )


def _main_question(fit: Fitted, screened: str) -> tuple[str, dict[str, Any]]:
    """The arms at the last visit; without arms, the screened variable from end to end."""
    variable = str(fit.recipe.arm if fit.recipe.arm in fit.recipe.variables else screened)
    labels = shown_values(fit, variable)
    at = last_visit(fit)
    levels = labels if variable == fit.recipe.arm else [labels[0], labels[-1]]
    return variable, {"at": {} if variable in at else at, "levels": levels}


def _without(fit: Fitted, terms: tuple[str, ...]) -> Fitted:
    """The fit with these item effects held at their average over the rows."""
    n_terms = fit.specification.scaling.item.shape[1]
    by_column = [*(fit.recipe.item_terms[term] for term in fit.recipe.slope_terms), *fit.recipe.item_terms]
    columns = [place - n_terms for place, term in enumerate(by_column) if term in terms]

    def cleared(parameters: Parameters) -> Parameters:
        item = parameters.item.copy()
        item[..., columns] = 0.0
        return parameters._replace(item=item)

    estimate = replace(fit.estimate, point=cleared(fit.estimate.point), draws=cleared(fit.estimate.draws))
    return replace(fit, estimate=estimate)
