"""What a fit remembers of its formula and data: enough to turn any table into the same columns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.coding import Coding
from longirt.data.table import as_frame, gaps, require_columns
from longirt.errors import LongirtError
from longirt.formula.covariates import as_numbers, cleaned, require_seen
from longirt.formula.grouping import match_levels, number_levels
from longirt.formula.language.matrices import State, named_matrix
from longirt.formula.language.syntax import Formula, Key, parse_formula
from longirt.formula.language.terms import Terms
from longirt.formula.levels import Label
from longirt.formula.outcome import Outcome
from longirt.formula.periods import period_numbers
from longirt.formula.rows import Rows
from longirt.formula.study.study_design import StudyDesign
from longirt.wording import counted


@dataclass(frozen=True)
class GroupTerm:
    """The random effects of one grouping factor other than the person."""

    name: str
    names: tuple[str, ...]  # of the effects
    columns: tuple[int, ...]  # in `Rows.group_design`
    blocks: tuple[tuple[int, ...], ...]  # of those columns: correlated within, independent between
    key: Key
    levels: tuple[tuple[Label, ...], ...]  # [level][column of the key]

    @property
    def index(self) -> pd.Index:
        if len(self.key) == 1:
            return pd.Index([label for (label,) in self.levels], name=self.name)
        return pd.MultiIndex.from_tuples(self.levels, names=self.key)


@dataclass(frozen=True)
class Recipe:
    """Everything needed to turn a table into `Rows`. It holds no person's id and no row of data."""

    formula: str
    outcome: Outcome
    item_effects: dict[str, str]
    person_scale: str | None
    randomized: bool
    study: StudyDesign
    person_key: Key  # the columns that together tell persons apart; none where each row is a person
    ids_repeat: bool  # whether it takes all of them to name a person
    levels: dict[str, tuple[Label, ...]]  # of each column that is a factor
    state: State
    fixed_names: tuple[str, ...]
    person_names: tuple[str, ...]
    person_blocks: tuple[tuple[int, ...], ...]
    groups: tuple[GroupTerm, ...]
    item_terms: tuple[str, ...]
    item_mask: tuple[tuple[bool, ...], ...]  # [item][item term]
    scale_names: tuple[str, ...]
    constraints: tuple[tuple[float, ...], ...] = ()  # [constraint][fixed term]
    weights: str | None = None  # the column of persons' weights
    cluster: str | None = None  # the column of the clusters for robust errors
    periods: tuple[Key, ...] = ()  # the groupings within the person, the coarsest first
    serial_names: tuple[str, ...] = ()
    visit_scale: str | None = None
    visit_scale_names: tuple[str, ...] = ()
    discrimination_effects: dict[str, str] = field(default_factory=dict)
    slope_mask: tuple[tuple[bool, ...], ...] = ()  # as `item_mask`, for those

    @property
    def slope_terms(self) -> list[int]:
        """The places of the item terms that act on some item's discrimination."""
        return [term for term, by_item in enumerate(zip(*self.slope_mask, strict=True)) if any(by_item)]

    @property
    def person(self) -> str | None:
        return self.study.person

    @property
    def time(self) -> str | None:
        return self.study.time

    @property
    def arm(self) -> str | None:
        return self.study.arm

    @property
    def baseline(self) -> Label | None:
        return self.study.baseline

    @property
    def models_time(self) -> bool:
        """Whether any term changes with time, through its own column or one that was made from it."""
        made = (product.sources for product in self.study.products.values())
        return self.time in self.variables or bool(self.study.timed) or any(self.time in names for names in made)

    @property
    def items(self) -> tuple[str, ...]:
        return self.outcome.items

    @property
    def coding(self) -> Coding | None:
        return self.outcome.coding

    @property
    def score(self) -> str:
        return self.outcome.score

    @property
    def has_items(self) -> bool:
        """Whether items are modelled one by one, and not as a score."""
        return self.outcome.has_items

    @property
    def survey(self) -> dict[str, Any]:
        """The keywords `weights` and `cluster`, as far as they were given."""
        return {name: column for name in ("weights", "cluster") if (column := getattr(self, name)) is not None}

    @property
    def group_blocks(self) -> list[tuple[int, ...]]:
        return [block for group in self.groups for block in group.blocks]

    @property
    def serial_within_periods(self) -> int:
        """How many levels of periods restart the serial term: 0 for `ar1(time | id)`, 1 for `ar1(time | id:day)`."""
        own = set(self.parsed.serial.key if self.parsed.serial else ()) - set(self.person_key)
        return sum(set(key) - set(self.person_key) <= own for key in self.periods)

    @property
    def total_column(self) -> str:
        """A name for the total that no covariate has."""
        return self.items[0] if len(self.items) == 1 else "score" + "_" * ("score" in self.variables)

    @property
    def variables(self) -> tuple[str, ...]:
        """The covariate columns that any term uses."""
        return self.parsed.variables

    @cached_property
    def parsed(self) -> Formula:
        return parse_formula(
            self.formula,
            needs_intercept=self.has_items,
            item_effects=self.item_effects,
            person_scale=self.person_scale,
            visit_scale=self.visit_scale,
            discrimination_effects=self.discrimination_effects,
        )

    def require(self, part: str) -> Any:
        """A part of the study's design, as in `StudyDesign.require`."""
        return self.study.require(part)

    def require_observed_cells(self, frame: pd.DataFrame) -> None:
        """Refuse rows of a cleaned table for which the fit has no mean."""
        if self.study.in_empty_cell(frame).any():
            raise LongirtError(
                f"Nobody answered in {self.study.empty_cells_in_words}, so the fit has no mean there. Leave that out."
            )

    def predictors(self, frame: pd.DataFrame, *, allow_empty_cells: bool = False) -> Rows:
        """Rows without responses, for a table of covariates. Without ids each row is a new person at a new site."""
        frame = as_frame(frame)
        require_columns(frame, self.variables, "covariate")
        keys = [key for key in (self.person_key, *self.parsed.keys) if set(key) <= set(frame)]
        clock = [name for name in self.parsed.clock if name in frame]
        for name in dict.fromkeys([*self.variables, *clock, *(name for key in keys for name in key)]):
            if count := gaps(frame[name]).sum():
                raise LongirtError(
                    f"Column {name!r} has a gap in {counted(count, 'row')}. Fill it, or drop those rows."
                )
            if name in self.levels and name in self.variables:
                require_seen(frame[name], self.levels[name])
        frame = cleaned(frame, self.variables, self.levels)
        if not allow_empty_cells:
            self.require_observed_cells(frame)
        codes = np.full((len(frame), len(self.items) if self.coding else 0), -1, dtype=np.int16)
        known = self.person_key and self.person_key in keys
        person = number_levels(frame, self.person_key)[0] if known else np.arange(len(frame))
        return self.rows(frame, codes, np.full(len(frame), np.nan), person)

    def rows(self, frame: pd.DataFrame, codes: np.ndarray, score: np.ndarray, person: np.ndarray) -> Rows:
        """The arrays for a cleaned table without gaps in its covariates."""
        formula = self.parsed
        group_effects = [term.effects for group in self.groups for term in formula.terms_of(group.key)]
        group_names = [name for group in self.groups for name in group.names]
        person_effects = [term.effects for term in formula.terms_of(self.person_key)]
        group = np.full((len(frame), len(self.groups)), -1)
        for place, term in enumerate(self.groups):
            if set(term.key) <= set(frame):
                group[:, place] = match_levels(frame, term.key, term.levels)
        times = [as_numbers(frame[name]) if name in frame else np.full(len(frame), np.nan) for name in formula.clock]
        return Rows(
            codes=codes,
            score=score,
            person=person,
            fixed=self.fixed_design(frame),
            person_design=self._columns(frame, person_effects, self.person_names),
            group=group,
            group_design=self._columns(frame, group_effects, tuple(group_names)),
            item_design=self._columns(frame, formula.item_parts, self.item_terms),
            scale_design=self._columns(frame, [formula.person_scale], self.scale_names),
            time=np.reshape(times, (len(times), len(frame))).T,
            period=period_numbers(frame, self.periods, self.person_key),
            serial_design=self._columns(frame, [formula.serial.groups] if formula.serial else [], self.serial_names),
            visit_scale_design=self._columns(frame, [*filter(None, [formula.visit_scale])], self.visit_scale_names),
        )

    def fixed_design(self, frame: pd.DataFrame) -> np.ndarray:
        """`Rows.fixed` alone, for a cleaned table."""
        return self._columns(frame, [self.parsed.fixed], self.fixed_names)

    def _columns(self, frame: pd.DataFrame, parts: list[Terms], names: tuple[str, ...]) -> np.ndarray:
        """The named columns among those of the parts. A name means the same column in every part."""
        columns: dict[str, np.ndarray] = {}
        for terms in dict.fromkeys(parts):
            matrix, labels = named_matrix(terms, frame, self.state)
            if labels == names:
                return matrix
            columns.update(zip(labels, matrix.T, strict=True))
        if not set(names) <= set(columns):
            raise LongirtError("The saved formula does not give the columns that the fit has. Fit the model again.")
        return np.stack([columns[name] for name in names], axis=1) if names else np.empty((len(frame), 0))

    def to_dict(self) -> dict[str, Any]:
        """The recipe as plain JSON values."""
        saved = {field.name: getattr(self, field.name) for field in fields(self)}
        saved |= {"outcome": self.outcome.to_dict(), "groups": [vars(group) for group in self.groups]}
        saved["study"] = self.study.to_dict()
        return json.loads(json.dumps(saved))

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Recipe:
        """The reverse of `to_dict`. The formula passes the same checks as when it was fitted."""
        try:
            values = _with_tuples(dict(saved))
            values["state"] = {key: dict(memory) for key, memory in saved["state"].items()}
            values["outcome"] = Outcome.from_dict(saved["outcome"])
            values["groups"] = tuple(GroupTerm(**group) for group in values["groups"])
            if "study" in values:
                values["study"] = StudyDesign.from_dict(values["study"])
            else:
                roles = {name: values.pop(name) for name in ("person", "time", "arm", "baseline")}
                values["study"] = StudyDesign.from_format_1(**roles, levels=values["levels"])
            recipe = cls(**values)
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise LongirtError(f"The saved formula is damaged ({error!r}). Fit and save the model again.") from error
        if recipe.parsed.items != recipe.items:
            raise LongirtError("The saved formula does not list the saved items. Fit and save the model again.")
        return recipe


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(entry) for key, entry in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
