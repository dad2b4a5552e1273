"""What may mend each misfit, the likeliest first. `advice` takes the first that the model allows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from longirt.checks.advice import Remedy
from longirt.checks.residuals import item_groups
from longirt.formula.language.text import quoted, split
from longirt.model.testlets import named_testlets
from longirt.results.core.fitted import Fitted
from longirt.results.core.grids import FEW_VALUES
from longirt.results.core.needed_habits import habit_term
from longirt.results.core.occasions import Occasions

_LEAST_ITEMS = 3  # in a trait
_MOST_AGREEMENT = 0.5  # the share of the pairs within one set that must correlate
_MOST_TESTLETS = 3  # added at once


class Remedies:
    """For the checks of `fit`, which is `whole` or one of its traits. The remedies change `whole`."""

    def __init__(self, fit: Fitted, whole: Fitted, seen: Occasions) -> None:
        self.fit = fit
        self.whole = whole
        self.seen = seen
        self.formula = whole.recipe.formula
        self.person = ":".join(map(quoted, fit.recipe.person_key))
        self.time = quoted(fit.recipe.time) if fit.recipe.time else None
        self.arm = quoted(fit.recipe.arm) if fit.recipe.arm else None
        study = fit.recipe.study
        is_factor = study.numeric_time and study.visits is not None and len(study.visits) <= FEW_VALUES
        self.visit = f"C({self.time})" if is_factor else self.time  # the freest term for time that stays small

    def for_totals(self, table: pd.DataFrame) -> Iterator[Remedy]:
        flagged = table[table["flagged"]]
        if (flagged["statistic"] == "mean").any():
            yield from self._freer_means()
        if (flagged["statistic"] == "floor").any() and not self.fit.recipe.has_items:
            yield Remedy("Model the items, which know the floor", {"model": "graded"}, extends=False)
        if flagged["arm"].nunique() < len(self.seen.arm.labels):
            yield Remedy("Let each arm have its own variation", {"heterogeneity": True})
        if self.time and self.person:
            level_alone = rf"\(\s*1\s*\|\s*{re.escape(self.person)}\s*\)"
            with_slope = re.sub(level_alone, lambda _: f"(1 + {self.time} | {self.person})", self.formula)
            yield Remedy("Let persons differ in how they change", with_slope)
        if self.visit and self.whole.options.visit_scale is None:
            yield Remedy("Let the spread change over time", {"visit_scale": f"~ {self.visit}"})

    def _freer_means(self) -> Iterator[Remedy]:
        terms = " * ".join(filter(None, (self.visit, self.arm)))
        freed = self.formula
        if self.visit != self.time:
            left, _, right = split(self.formula, "~")
            as_factor = partial(re.sub, rf"(?<![\w.(`]){re.escape(str(self.time))}(?![\w.`])", lambda _: self.visit)
            pieces = (piece if "|" in piece else as_factor(piece) for piece in split(right, "[+-]"))
            freed = f"{left} ~ {' '.join(pieces)}"
            yield Remedy("Give each visit a mean of its own", freed)
        if terms:
            yield Remedy("Let the mean differ where it is off", f"{freed} + {terms}")

    def for_items(self, table: pd.DataFrame) -> Iterator[Remedy]:
        """One item's misfit pushes the others the opposite way, so only the worst is mended."""
        worst = table.loc[table["p"].idxmin()]
        item = worst["item"]
        recipe = self.fit.recipe
        terms = {"visit": self.visit, "trend": self.time, "arm": self.arm}
        if term := terms.get(item_groups(self.fit, self.seen).get(worst["where"], "")):
            effects = {name: own for part in self._traits().values() for name, own in part.recipe.item_effects.items()}
            freed = {"item_effects": with_term(effects, [item], term)}
            yield Remedy(f"Give {item} an effect of its own, and check again", freed)
            yield from self._freer_means()  # where every item has the formula's terms for itself
        else:
            yield Remedy("Let the items' slopes differ", {"discrimination": "free"})
            yield Remedy("Give each item its own thresholds", {"thresholds": "item"})
            if self.fit.outcome.item_coding().n_categories[recipe.items.index(item)] == 2:
                yield Remedy("Allow for guessing", {"guessing": True})
            elif not self.fit.options.given("model") and not self.fit.outcome.has_numbers:
                yield Remedy("Try curves of another shape", {"model": "partial-credit"}, extends=False)
        if len(recipe.items) > _LEAST_ITEMS:
            rest = [other for other in recipe.items if other != item]
            yield Remedy(f"Compare with a fit without {item}", self._with_items(rest), extends=False)

    def for_persons(self) -> Iterator[Remedy]:
        if self.fit.outcome.responses == "ordered":
            yield Remedy("Give each person a scale of their own", {"model": "irem"})
        elif self.person and not self.fit.recipe.has_items:
            known = f"{self.whole.options.visit_scale} +" if self.whole.options.visit_scale else "~"
            yield Remedy("Let persons differ in how much they vary", {"visit_scale": f"{known} (1 | {self.person})"})

    def for_pairs(self, table: pd.DataFrame) -> Iterator[Remedy]:
        if sets := _two_sets(pd.Index(self.fit.recipe.items), table):
            yield Remedy("They fall into two sets, so one trait will not do", self._with_items(*sets))
        testlets = [list(members) for members in named_testlets(self.whole.options.testlets).values()]
        closest = table[table["flagged"]].nlargest(_MOST_TESTLETS, "correlation")
        for pair in closest[["item", "other"]].to_numpy().tolist():
            if not any(set(pair) & set(members) for members in testlets):
                testlets.append(pair)
        yield Remedy("Let those that repeat a question share a residual", {"testlets": testlets})

    def for_time(self, table: pd.DataFrame) -> Iterator[Remedy]:
        if table.loc[table["flagged"], "item"].isin(self.fit.recipe.items).any():
            yield Remedy("Give persons lasting habits on items", f"{self.formula} + {habit_term(self.fit)}")
        if not self.fit.recipe.person_names:
            yield Remedy("Give each person a level of their own", f"{self.formula} + (1 | {self.person})")
        serial = f" + ar1({self.time} | {self.person})"
        yield Remedy("Let nearby visits be alike", self.formula + serial)
        if self.fit is not self.whole:
            purpose = "Let nearby visits be alike, in a fit of this trait alone"
            yield Remedy(purpose, self.fit.recipe.formula + serial, extends=False)

    def _traits(self) -> Mapping[str, Fitted]:
        return self.whole.subscales or {"": self.whole}

    def _with_items(self, *sets: Sequence[str]) -> str:
        """The formula with these items, or with two traits of these, in place of the checked trait's."""
        traits: dict[str, Sequence[str]] = {}
        for name, part in self._traits().items():
            if part is not self.fit:
                traits[name] = part.recipe.items
            elif len(sets) == 1:
                traits[name] = sets[0]
            else:
                traits |= zip((f"{name}_1", f"{name}_2") if name else ("first", "second"), sets, strict=True)
        sums = {name: " + ".join(map(quoted, items)) for name, items in traits.items()}
        left = " + ".join(f"{quoted(name)}({items})" if name else items for name, items in sums.items())
        return f"{left} ~ {split(self.formula, '~')[2]}"


def with_term(effects: Mapping[str, str], items: Sequence[str], term: str) -> dict[str, str]:
    """The value of `item_effects=` or `discrimination_effects=` in which these items have the term too."""
    return {**effects, **{item: f"{effects[item]} + {term}" if item in effects else term for item in items}}


def _two_sets(items: pd.Index, pairs: pd.DataFrame) -> tuple[list[str], list[str]] | None:
    """Split by sign on the residual correlations' first component, if both sets are large and one hangs together."""
    first, second = (items.get_indexer(pd.Index(pairs[end])) for end in ("item", "other"))
    residual = np.zeros((len(items), len(items)))
    residual[first, second] = residual[second, first] = pairs["correlation"].fillna(0.0)
    is_positive = np.linalg.eigh(residual)[1][:, -1] > 0
    sets = is_positive == is_positive[0], is_positive != is_positive[0]
    if min(members.sum() for members in sets) < _LEAST_ITEMS:
        return None
    if max(pairs["flagged"][members[first] & members[second]].mean() for members in sets) <= _MOST_AGREEMENT:
        return None
    return items[sets[0]].tolist(), items[sets[1]].tolist()
