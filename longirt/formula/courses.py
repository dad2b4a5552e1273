"""The fixed terms that trace each group's course over time, and the rows at which those courses start and end."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from longirt.formula.design import Design
from longirt.formula.grouping import varies_within
from longirt.formula.levels import as_factor, order_levels
from longirt.formula.recipe import Recipe
from longirt.formula.study.ties import Product

_END = 0.05  # the share of rows that make up the first and the last visit, unless one time holds more


class Courses(NamedTuple):
    in_time: np.ndarray  # bool [fixed term]: it depends on time alone, or on nothing
    in_groups: np.ndarray  # bool [fixed term]: it depends on the groups, and on nothing else but time
    cell: np.ndarray  # int [row]: the combination of groups
    progress: np.ndarray  # [row]: from 0 to 1 with the rank of its time; all 0 where visits have no known order
    labels: list[str]  # of the first grouping's levels, the control first
    level: np.ndarray  # int [row]: a place in `labels`
    ends: np.ndarray  # bool [end, row]: the first and the last visit, or every row where there is no change to follow


def find_courses(design: Design, chosen: np.ndarray, groups: Sequence[str]) -> Courses:
    """For the `chosen` places in `design.rows`."""
    recipe = design.recipe
    study = design.recipe.study
    frame = design.frame.iloc[design.position[chosen]]
    person = design.rows.person[chosen]
    timed = {study.time, *study.timed}
    if study.time is None:  # any of these may be time
        timed = {name for name in recipe.variables if varies_within(frame[name], person).any()}
    timed -= set(groups)
    sources = [_made_from(names, study.products, timed) for names in _variables_by_column(recipe)]
    in_time = np.array([names <= timed for names in sources], bool)
    in_groups = np.array([names <= timed | set(groups) for names in sources], bool) & ~in_time
    labels = study.arms if groups[0] == study.arm and study.arms else order_levels(frame[groups[0]])
    level = as_factor(frame[groups[0]], labels).codes
    cell = frame.groupby(list(groups), observed=True).ngroup().to_numpy()
    progress = np.zeros(len(frame))
    ends = np.ones((1, len(frame)), bool)
    if study.time is not None and study.ordered:
        times = study.planned(frame[study.time])
        rank = np.unique(study.order_of(times), return_inverse=True)[1]
        progress = rank / max(int(rank.max()), 1)
        if progress.any() and len(np.unique(person)) < len(person):
            first, last = np.quantile(progress, [_END, 1 - _END], method="nearest")
            at_baseline = (times == study.baseline).to_numpy()
            ends = np.array([at_baseline if at_baseline.any() else progress <= first, progress >= last])
    return Courses(in_time, in_groups, cell, progress, list(map(str, labels)), level, ends)


def _made_from(names: set[str], products: Mapping[str, Product], timed: Collection[str | None]) -> set[str]:
    """With each hand-made product replaced by its sources."""
    made = {name for name in names if name in products and name not in timed}
    return (names - made).union(*(_made_from(set(products[name].sources), products, timed) for name in made))


def _variables_by_column(recipe: Recipe) -> list[set[str]]:
    """A column's name is its term's factors, each with any level in square brackets."""
    found = [set[str]() for _ in recipe.fixed_names]
    for term in recipe.parsed.fixed.terms:
        pattern = re.compile(":".join(re.escape(factor.label) + r"(\[.*\])?" for factor in term), re.DOTALL)
        for variables, name in zip(found, recipe.fixed_names, strict=True):
            if pattern.fullmatch(name):
                variables.update(name for factor in term for name in factor.variables)
    return found
