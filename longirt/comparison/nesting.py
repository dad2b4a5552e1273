"""Whether one model is a special case of another, judged from their columns and not from their formulas' text."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from longirt.formula.language.text import split
from longirt.model.build import Model
from longirt.model.subscales.build import JointModel
from longirt.model.testlets import named_testlets


def is_nested(small: Model, large: Model) -> bool:
    """For models of the same responses. It may miss an unusual nesting, which then gets no test."""
    return small.n_parameters < large.n_parameters and _is_contained(small, large)


def is_same(first: Model, other: Model) -> bool:
    return first.n_parameters == other.n_parameters and _is_contained(first, other)


def _is_contained(small: Model, large: Model) -> bool:
    if isinstance(small, JointModel) or isinstance(large, JointModel):
        return _traits_nested(small, large)
    return (
        _items_nested(small, large)
        and all(_spans(wide, narrow) for narrow, wide in zip(_regressions(small), _regressions(large), strict=True))
        and (_has_visit_variance(small) >= _has_visit_variance(large) or not small.options.visit_term)
        and _terms_within(small) <= _terms_within(large)
        and _covariances_nested(small, large)
    )


def _parts(model: Model) -> list[Model]:
    return list(model.parts.values()) if isinstance(model, JointModel) else [model]


def _traits_nested(small: Model, large: Model) -> bool:
    """Trait by trait, or where the large model splits the small one's traits and is otherwise the same."""
    ours = _parts(small)
    theirs = _parts(large)
    inner, outer = ([set(part.design.recipe.items) for part in parts] for parts in (ours, theirs))
    if inner == outer:
        return all(map(_is_contained, ours, theirs, strict=True))
    right_sides = {split(model.design.recipe.formula, "~")[2].replace(" ", "") for model in (small, large)}
    shaping = ("model", "discrimination", "thresholds", "randomized", "visit_term", "person_scale")
    unsplittable = ("anchors", "item_effects", "discrimination_effects", "testlets", "guessing", "visit_scale")
    return (
        all(any(items <= whole for whole in inner) for items in outer)
        and len(right_sides) == 1
        and not ours[0].specification.structure.effects_on_offset
        and all(getattr(small.options, name) == getattr(large.options, name) for name in shaping)
        and not any(map(small.options.given, unsplittable))
        and not large.options.given("anchors")
    )


def added_variances(small: Model, large: Model) -> int:
    """How many of the large model's variances are zero in the small one.

    Person effects that absorb the visit's variance leave the covariance of full rank, which is no boundary.
    """
    if isinstance(large, JointModel):  # one trait in place of two holds a correlation at 1
        ours = _parts(small)
        theirs = _parts(large)
        return 2 if len(ours) < len(theirs) else sum(map(added_variances, ours, theirs, strict=True))
    absorbs = _has_visit_variance(small) and not _has_visit_variance(large)
    persons = 0 if absorbs else large.data.person_design.shape[1] - small.data.person_design.shape[1]
    habits = large.layout.shapes.habit_sd[0] - small.layout.shapes.habit_sd[0]
    within = len(_terms_within(large) - _terms_within(small)) + (large.options.visit_term > small.options.visit_term)
    return persons + habits + within + large.data.group_design.shape[1] - small.data.group_design.shape[1]


def _terms_within(model: Model) -> set[tuple]:
    """Those that a model without them holds at a boundary."""
    recipe = model.design.recipe
    parsed = recipe.parsed
    terms: set[tuple] = {("period", frozenset(key)) for key in recipe.periods}
    terms |= {("testlet", frozenset(members)) for members in named_testlets(model.options.testlets).values()}
    if parsed.serial:
        terms.add(("serial", parsed.serial.time, recipe.serial_within_periods))
    if parsed.visit_scale_key:
        terms.add(("visit scale",))
    return terms


def _has_visit_variance(model: Model) -> bool:
    return model.specification.structure.has_visit_term or model.specification.has_residual


def _items_nested(small: Model, large: Model) -> bool:
    inner = small.specification.structure
    outer = large.specification.structure
    items = small.items
    plain = not small.design.recipe.item_terms
    inner_family, outer_family = (replace(structure.family, n_slope_terms=0) for structure in (inner, outer))
    if inner_family != outer_family and not (plain and outer_family.contains(inner_family)):
        return False
    if not np.array_equal(items.guessing, large.items.guessing) and np.any([*items.guessing, *large.items.guessing]):
        return False  # estimated guessing is penalised, so it has no likelihood-ratio test either
    # With equal discriminations it is all one whether effects act on the trait or on the items' logits.
    meets = plain and outer.effects_on_offset and items.discrimination != "free"
    if inner.effects_on_offset != outer.effects_on_offset and not meets:
        return False
    unconstrained = large.items.discrimination == "free" and not large.items.common_thresholds
    return (
        inner.has_scale == outer.has_scale
        and inner.has_habits <= outer.has_habits
        and np.allclose(_responses(small), _responses(large), rtol=1e-12)
        and (items.discrimination != "free" or large.items.discrimination == "free")
        and items.common_thresholds >= large.items.common_thresholds
        and (_anchors(large) == _anchors(small) or (unconstrained and _anchors(large) < _anchors(small)))
    )


def _responses(model: Model) -> np.ndarray:
    return model.design.recipe.outcome.modelled(model.design.used.codes, model.design.used.score)[0]


def _anchors(model: Model) -> set[tuple[float, ...]]:
    return {(item, slope, *thresholds) for item, (slope, thresholds) in model.items.anchors.items()}


def _regressions(model: Model) -> Iterator[np.ndarray]:
    """The columns of the trait, the scales, the serial term and each item's own effects, in the table's order."""
    recipe = model.design.recipe
    rows = model.design.used
    data = model.specification.data(rows)
    ones = np.ones((len(rows), 1))
    fixed = data.item_design if model.specification.structure.effects_on_offset else data.fixed
    yield fixed if model.specification.has_intercept else np.hstack([ones, fixed])
    yield data.scale_design
    yield np.hstack([ones, data.visit_scale_design])
    yield np.hstack([ones, data.serial_design])
    for item in range(data.response.shape[1]):
        for mask in recipe.item_mask, recipe.slope_mask:
            yield np.hstack([ones, rows.item_design[:, np.flatnonzero(mask[item] if mask else ())]])


def _covariances_nested(small: Model, large: Model) -> bool:
    """The rows' covariance is a weighted sum of known matrices. Compare those through random quadratic forms."""
    n_probes = 10 + sum((m.data.person_design.shape[1] + m.data.group_design.shape[1]) ** 2 for m in (small, large))
    probes = np.random.default_rng(0).standard_normal((len(small.rows), n_probes))
    return _spans(_quadratic_forms(large, probes), _quadratic_forms(small, probes))


def _quadratic_forms(model: Model, probes: np.ndarray) -> np.ndarray:
    """[probe, variance or covariance]"""
    recipe = model.design.recipe
    data = model.specification.data(model.design.used)
    every_row = np.arange(len(probes))
    terms = [(data.person, data.person_design[:, list(block)]) for block in recipe.person_blocks]
    blocks = map(list, recipe.group_blocks)
    terms += [(data.group_level[:, block[0]], data.group_design[:, block]) for block in blocks]
    terms += [(every_row, np.ones((len(probes), 1)))] * _has_visit_variance(model)
    forms = []
    for level, design in terms:
        sums = [sparse.csr_array((column, (level, every_row))) @ probes for column in design.T]
        forms += [(first * second).sum(0) for first, second in combinations_with_replacement(sums, 2)]
    return np.array(forms).reshape(-1, probes.shape[1]).T


def _spans(wide: np.ndarray, narrow: np.ndarray) -> bool:
    wide = wide / np.linalg.norm(wide, axis=0).clip(1e-300)
    left = narrow - wide @ np.linalg.lstsq(wide, narrow)[0]
    return bool((np.linalg.norm(left, axis=0) <= 1e-7 * np.linalg.norm(narrow, axis=0)).all())
