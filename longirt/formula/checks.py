"""Refusals of a design that no fit could make sense of. All look only at the rows with responses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.formula.grouping import varies_within
from longirt.formula.identification import covariance_identified, dependent_columns, share_a_direction
from longirt.formula.language.matrices import named_matrix
from longirt.formula.recipe import Recipe
from longirt.formula.rows import Rows
from longirt.wording import counted, joined, listed, shown


def check_fixed(recipe: Recipe, rows: Rows, constraints: np.ndarray) -> None:
    require_independent(rows.fixed, recipe.fixed_names, "the fixed terms", constraints)


@contextmanager
def naming_lone_levels(recipe: Recipe, frame: pd.DataFrame) -> Iterator[None]:
    """A mistyped level shows only as a collinear term, so add it to the refusal."""
    try:
        yield
    except LongirtError as error:
        counts = {name: frame[name].value_counts() for name in recipe.parsed.fixed.variables if name in recipe.levels}
        lone = [f"{shown(level)} in {name!r}" for name, count in counts.items() for level in count.index[count == 1]]
        hint = f" Look for a typing slip first: only one row has {joined(lone, 4)}." if lone else ""
        raise LongirtError(f"{error}{hint}") from None


def check_random(recipe: Recipe, frame: pd.DataFrame, rows: Rows) -> None:
    factors = [
        (group.key, rows.group[:, place], rows.group_design[:, group.columns], group.names)
        for place, group in enumerate(recipe.groups)
    ]
    if recipe.person_names:
        factors.append((recipe.person_key, rows.person, rows.person_design, recipe.person_names))
    for key, level, design, names in factors:
        if level.min() == level.max():
            raise LongirtError(
                f"The grouping {':'.join(key)!r} has only one level in the rows with responses, so it has no variance "
                "to estimate. Remove its term from the formula."
            )
        start = 0
        for term in recipe.parsed.terms_of(key):
            stop = start + named_matrix(term.effects, frame.iloc[:1], recipe.state)[0].shape[1]
            require_independent(design[:, start:stop], names[start:stop], term.text)
            start = stop
    if not covariance_identified(rows.person_design, recipe.person_blocks, rows.person):
        terms = " + ".join(term.text for term in recipe.parsed.terms_of(recipe.person_key))
        raise LongirtError(
            f"The visits cannot identify the variances and correlations of {terms}: it has "
            f"{counted(len(recipe.person_names), 'effect')}, and persons have at most "
            f"{counted(int(np.bincount(rows.person).max()), 'visit')}. Remove the highest-order slope and any that is "
            "constant within persons, or drop the correlations with ||."
        )


def check_item_effects(recipe: Recipe, rows: Rows) -> None:
    _check_freed(recipe, rows, recipe.item_mask, "item_effects")
    if recipe.slope_terms:
        _check_freed(recipe, rows, recipe.slope_mask, "discrimination_effects")


def _check_freed(recipe: Recipe, rows: Rows, masks: Sequence[Sequence[bool]], option: str) -> None:
    freed = [np.flatnonzero(mask).tolist() for mask in masks]
    for place, (item, columns) in enumerate(zip(recipe.items, freed, strict=True)):
        if columns:
            design = rows.item_design[:, columns][rows.codes[:, place] >= 0]
            names = ["Intercept", *(recipe.item_terms[column] for column in columns)]
            require_independent(np.column_stack([np.ones(len(design)), design]), names, f"{option}[{item!r}]")
    if all(freed) and share_a_direction(rows.item_design, freed):
        everywhere = [recipe.item_terms[column] for column in freed[0] if all(column in other for other in freed)]
        raise LongirtError(
            f"{option} frees {listed(everywhere) or 'the same effect'} on every item, so no anchor item is left to "
            "tell a change in the trait from a change in the items. Leave at least one item without it."
        )


def check_linked(recipe: Recipe, rows: Rows) -> None:
    """Two sets of items that no row joins have each an origin of their own, which would absorb a term."""
    given = rows.codes >= 0
    if not recipe.has_items or given.all():
        return
    from scipy.sparse.csgraph import connected_components

    together = given.astype(np.float32)
    n_forms, form_of_item = connected_components(together.T @ together > 0)
    form = form_of_item[given.argmax(axis=1)]
    forms = (form[:, None] == np.unique(form)[1:]).astype(float)
    constraints = np.pad(np.reshape(recipe.constraints, (-1, rows.fixed.shape[1])), ((0, 0), (0, forms.shape[1])))
    if n_forms > 1 and (columns := dependent_columns(np.hstack([rows.fixed, forms]), constraints)):
        terms = [name for place, name in enumerate(recipe.fixed_names) if place in columns and name != "Intercept"]
        first, second = (listed(np.array(recipe.items)[form_of_item == one].tolist(), 4) for one in np.unique(form)[:2])
        raise LongirtError(
            f"No item links the waves or groups that answered {first} with those that answered {second}, so "
            f"{listed(terms, 4)} cannot be told from a difference between the items. Include an item that both were "
            "asked, under one column name, or put the items on one scale with anchors=."
        )


def check_person_scale(recipe: Recipe, frame: pd.DataFrame, rows: Rows) -> None:
    for name in recipe.parsed.person_scale.variables:
        if changing := len(np.unique(rows.person[varies_within(frame[name], rows.person)])):
            raise LongirtError(
                f"person_scale describes persons, but {name!r} changes within {counted(changing, 'person')}. Use a "
                "column that is constant for each person, such as its baseline value."
            )
    if recipe.scale_names:
        design = np.column_stack([np.ones(len(rows)), rows.scale_design])
        require_independent(design, ["Intercept", *recipe.scale_names], "person_scale")


def require_independent(
    design: np.ndarray, names: Sequence[str], where: str, constraints: np.ndarray | None = None
) -> None:
    if not (columns := dependent_columns(design, constraints)):
        return
    *others, last = (names[column] for column in columns)
    if others in ([], ["Intercept"]):
        raise LongirtError(
            f"In {where}, {last!r} is {'the same' if others else 'zero'} in every row with a response, so it has no "
            "effect to estimate. Remove it, or merge levels if it is a combination that never occurs."
        )
    raise LongirtError(
        f"In {where}, {last!r} is collinear with {listed(others)}, so their effects cannot be told apart. Remove one "
        "of these terms, merge sparse levels, or use a lower degree. For high powers use poly()."
    )
