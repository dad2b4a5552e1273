"""The keywords that define a model, and their checks."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from longirt.arguments import require_choice
from longirt.data.answers import as_list
from longirt.data.scores import SCORES
from longirt.errors import LongirtError
from longirt.formula.recipe import Recipe
from longirt.formula.study.visits import declared_visits


@dataclass(frozen=True)
class Options:
    """See `longirt.fit` for the meaning of each."""

    model: str = "graded"
    person: str | None = None
    time: str | None = None
    arm: str | None = None
    randomized: bool = False
    discrimination: str = "free"
    thresholds: str | None = None
    score: Any = "sum"
    categories: Any = None
    reverse: Any = None
    missing: Any = None
    key: Any = None
    item_effects: Mapping[str, str] | None = None
    person_scale: str | None = None
    anchors: Any = None
    priors: Any = None
    visits: Any = None
    baseline: Any = None
    control: Any = None
    heterogeneity: Any = None
    testlets: Any = None
    visit_scale: str | None = None
    visit_term: bool = True
    guessing: Any = None
    item_types: Any = None
    discrimination_effects: Mapping[str, str] | None = None
    weights: str | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "visits", declared_visits(self.visits))  # an iterator can be read only once
        require_choice("discrimination", self.discrimination, ("free", "equal"))
        require_choice("thresholds", self.thresholds or "item", ("item", "common"))
        for score in self.score.values() if isinstance(self.score, Mapping) else [self.score]:
            require_choice("score", score, SCORES)
        if not isinstance(self.visit_term, bool):
            raise LongirtError(f"visit_term={self.visit_term!r} must be True or False.")
        names = as_list(self.heterogeneity) if isinstance(self.heterogeneity, str | list | tuple) else None
        if not (self.heterogeneity is None or isinstance(self.heterogeneity, bool) or names):
            raise LongirtError(f"heterogeneity={self.heterogeneity!r} must be True, False or names of columns.")
        if not (self.priors is None or self.paper_priors or isinstance(self.priors, Mapping)):
            raise LongirtError(
                "priors= must be 'paper' or a dict such as {'coef': numpyro.distributions.Normal(0, 1)}."
            )
        if self.paper_priors and self.anchors is not None:
            raise LongirtError("priors='paper' estimates every item, so it cannot hold anchors=. Drop one of them.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        known = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in known:
                near = get_close_matches(name, [*known, "method", "seed", "chains", "draws", "progress", "se"], n=1)
                raise LongirtError(f"There is no option {name}=." + (f" Did you mean {near[0]}=?" if near else ""))
        return cls(**keywords)

    @property
    def paper_priors(self) -> bool:
        return isinstance(self.priors, str) and self.priors == "paper"

    @property
    def replaced_priors(self) -> dict[str, Any]:
        """The user's priors by site or term. `{"coef": {"time": ...}}` is the same as `{"time": ...}`."""
        flat: dict[str, Any] = {}
        for name, prior in self.priors.items() if isinstance(self.priors, Mapping) else ():
            flat.update(prior if isinstance(prior, Mapping) else {name: prior})
        return flat

    def uneven_groups(self, recipe: Recipe) -> tuple[str, ...]:
        """The columns between whose levels the model lets persons' variation and items' courses differ."""
        if isinstance(self.heterogeneity, str | list | tuple):
            return tuple(as_list(self.heterogeneity))
        is_wanted = recipe.has_items if self.heterogeneity is None else self.heterogeneity
        return (recipe.arm,) if is_wanted and recipe.arm else ()

    def given(self, name: str) -> bool:
        """Whether an option differs from its default."""
        value = getattr(self, name)
        default = getattr(Options, name)
        is_none = value is None or value is False or (isinstance(value, dict) and not value)
        return not is_none and not (isinstance(value, str) and value == default)
