"""The one predictor: from parameters, covariates and standardised latent variables to each response's probability."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longirt.errors import LongirtError
from longirt.model.families.base import FAR, Family
from longirt.model.parameters import Array, Parameters, by_row, with_sites_as_persons
from longirt.model.states import carried, kept, sequence


@dataclass(frozen=True)
class Structure:
    """What compiled code may depend on, apart from the shapes of its arrays."""

    family: Family
    effects_on_offset: bool = False  # person and site effects add to every item's logit instead of to the trait
    has_visit_term: bool = True
    has_scale: bool = False
    has_habits: bool = False  # each person has a lasting effect on each item
    n_periods: int = 0  # levels within the person, such as days
    n_testlets: int = 0
    has_serial: bool = False  # visit terms that are near in time are alike
    serial_within: int = 0  # the levels of periods at which the serial term starts afresh
    has_visit_scale: bool = False  # the visit term's SD has a formula
    visit_scale_varies: bool = False  # and differs between persons, by their scale residual
    traits: tuple[Trait, ...] = ()  # where there are several: see `stacking`

    @property
    def has_scale_residual(self) -> bool:
        return self.has_scale or self.visit_scale_varies

    @property
    def has_item_terms(self) -> bool:
        """Whether latent variables act on single items."""
        return self.has_habits or self.n_testlets > 0

    @property
    def carries_state(self) -> bool:
        """Whether a person's visits depend on each other even given the person's effects."""
        return self.has_serial or self.n_periods > 0

    @property
    def is_plain(self) -> bool:
        """Whether visits are independent given the person's effects, with loadings that are linear in parameters."""
        return not (self.has_item_terms or self.carries_state or self.has_visit_scale or self.traits)


class Trait(NamedTuple):
    """One of several, as it would be alone."""

    structure: Structure
    shapes: Parameters
    n_item_terms: int


class Data(NamedTuple):
    """Rows in the model's whitened coordinates."""

    response: Array  # [row, item]: a category or a score, 0 where there is none
    observed: Array  # bool [row, item]
    person: Array  # int [row]
    fixed: Array  # [row, term]
    person_design: Array  # [row, effect]
    group_level: Array  # int [row, group effect], -1 for a level that the fit has not seen
    group_design: Array  # [row, group effect]
    item_design: Array  # [row, item term]
    scale_design: Array  # [row, scale term]
    spread_design: Array  # [row, spread term]
    time: Array  # [row, 1 with a serial term], in usual gaps
    period: Array  # [row, level within the person]: a number that a period's rows share
    serial_design: Array  # [row, serial group]
    visit_scale_design: Array  # [row, visit scale term]

    def take(self, index: Array) -> Data:
        return Data(*(field[index] for field in self))

    def with_sites_as_persons(self) -> Data:
        """A site that the fit has not seen has no estimate, so its effects join the person's."""
        return self._replace(person_design=np.hstack([self.person_design, self.group_design * (self.group_level < 0)]))


class Residuals(NamedTuple):
    """A model's latent variables, each standard normal. A kind that the model lacks has loadings of zero."""

    person: Array  # [person, effect]
    visit: Array  # [row]: what is new in the visit term
    scale: Array  # [person]
    habit: Array  # [person, item or 0]
    period: Array  # [row, level within the person]: counts in a period's first row alone
    testlet: Array  # [row, testlet]

    @classmethod
    def shapes(cls, structure: Structure, data: Data) -> Residuals:
        n_persons = int(data.person.max()) + 1
        n_rows, n_effects = data.person_design.shape
        n_habits = data.response.shape[1] * structure.has_habits
        states = (n_rows, structure.n_periods), (n_rows, structure.n_testlets)
        return cls((n_persons, n_effects), (n_rows,), (n_persons,), (n_persons, n_habits), *states)


class Loadings(NamedTuple):
    """Each row's predictor as a linear function of its standard normal latent variables."""

    mean: Array  # [row]: the trait's fixed part
    visit: Array  # [row]: multiplies the visit residual
    log_scale: Array  # [row]: the fixed part of ln epsilon
    scale: Array  # [row]: multiplies the person's scale residual
    group: Array  # [row]: site and crossed effects
    person: Array  # [row, effect]: multiplies the person's residuals
    habit: Array  # [row, item or 0]: multiplies the person's residual for that item
    period: Array = None  # [row, level within the person]: multiplies the period's residual
    testlet: Array = None  # [row, item, testlet]: multiplies the testlet's residual
    decay: Array = None  # [row]: minus the logarithm of the serial correlation over one usual gap
    visit_scale: Array = None  # [row]: multiplies the scale residual in the logarithm of `visit`
    link: Array = None  # [row]: multiplies the scale residual among the person's effects

    def with_one_visit_term(self, normals: Array) -> tuple[Loadings, Array]:
        """For one of several traits: a loading of 1, and its visit term from the `normals` [row, ..., trait]."""
        loading = self.visit.reshape(len(normals), *[1] * (normals.ndim - 2), -1)
        return self._replace(visit=1 + 0 * self.mean), (loading * normals).sum(-1)

    def at_scale(self, scale: Array) -> tuple[Array, Array]:
        """The visit's loading and the scale residual's share in the effects, for that residual [row, ...]."""
        xp = self.mean.__array_namespace__()
        visit = by_row(self.visit, scale) * xp.exp(by_row(self.visit_scale, scale) * scale)
        return visit, by_row(self.link, scale) * scale


class Predictor(NamedTuple):
    """A visit's inputs to the family. None marks one that the model lacks."""

    trait: Array
    offset: Array | None  # common to all items; each item's own fixed effects are added per cell
    log_scale: Array | None
    habit: Array | None = None  # with a last axis of items: habits and testlets, added to each one's offset

    def flat(self) -> Predictor:
        """[row, any] as rows of their own."""
        return jax.tree.map(lambda values: values.reshape(-1, *values.shape[2:]), self)

    def shifted(self, amount: Array) -> Predictor:
        """With the trait that users see (`reported_trait`) higher by `amount`."""
        if self.offset is None:
            return self._replace(trait=self.trait + amount)
        return self._replace(offset=self.offset + amount)


def loadings(parameters: Parameters, data: Data) -> Loadings:
    """For one set of parameters, in which a plain model's are linear."""
    xp = parameters.coef.__array_namespace__()
    ones = xp.ones(len(data.person))
    effects = xp.take_along_axis(parameters.group_effect, xp.maximum(data.group_level, 0), axis=0)
    n_normals = parameters.person_factor.shape[1]
    link = parameters.visit_scale_link
    on_person, on_visit = (data.spread_design @ part for part in xp.split(parameters.spread, [n_normals], axis=1))
    visit = parameters.visit_sd + on_visit.reshape(len(ones), *parameters.visit_sd.shape)
    if parameters.visit_scale_coef.size or parameters.visit_scale_sd.size:
        visit = visit * xp.exp(log_visit_scale(parameters, data.visit_scale_design))
    return Loadings(
        mean=data.fixed @ parameters.coef,
        visit=visit,
        log_scale=data.scale_design @ parameters.scale_coef,
        scale=parameters.scale_sd * ones,
        group=(data.group_design * effects * (data.group_level >= 0)).sum(-1),
        person=data.person_design @ parameters.person_factor + on_person,
        habit=parameters.habit_sd * ones[:, None],
        period=parameters.period_sd * ones[:, None],
        testlet=parameters.testlet_sd * ones[:, None, None],
        decay=data.serial_design @ xp.logaddexp(0.0, -parameters.serial),
        visit_scale=parameters.visit_scale_sd.sum() * ones,
        link=data.person_design[:, : len(link)] @ link,
    )


def log_visit_scale(parameters: Parameters, design: Array) -> Array:
    """[..., row]: for the median person. It is centred so that `visit_sd` stays near the root mean square SD."""
    coef = parameters.visit_scale_coef
    sd = parameters.visit_scale_sd
    return coef @ design.T - (coef**2).sum(-1, keepdims=True) - (sd**2).sum(-1, keepdims=True)


def states_kept(structure: Structure, row: Loadings, data: Data, earlier: Array) -> Array:
    """[row, the visit term and then each period]: the correlation with the row `earlier`, or 0 where that is -1."""
    return kept(row.decay if structure.has_serial else None, structure.serial_within, data.time, data.period, earlier)


def in_sequence(structure: Structure, data: Data) -> Array:
    """The order in which states are carried: by person, and then by periods and time."""
    return sequence(data.person, data.time, data.period, structure.serial_within)


def random_design(data: Data) -> Array:
    """[row, random column]. Times `random_factor`, it gives the rows' loadings on standard normals."""
    return np.hstack([data.with_sites_as_persons().person_design, data.spread_design, np.ones((len(data.person), 1))])


def random_factor(parameters: Parameters) -> Array:
    """[..., random column, normal]. The normals are the person's, the site's and last the visit's."""
    joined = with_sites_as_persons(parameters)
    lasting = np.insert(joined.person_factor, joined.person_factor.shape[-1], 0.0, axis=-1)
    visit = np.multiply.outer(joined.visit_sd, np.eye(lasting.shape[-1])[-1:])
    return np.concatenate([lasting, joined.spread, visit], axis=-2)


def predictor(
    structure: Structure, row: Loadings, effects: Array, visit: Array, scale: Array, habit: Array | None = None
) -> Predictor:
    """`effects` sums the person, period and site effects, and `visit` and `scale` are standard normal: [row, ...].

    `habit` is from `item_terms`. Without it, those are left for the caller to average over.
    """
    loading = by_row(row.visit, effects)
    if structure.visit_scale_varies:
        loading, linked = row.at_scale(scale + 0 * effects)
        effects = effects + linked
    trait = by_row(row.mean, effects) + loading * visit
    log_scale = by_row(row.log_scale, effects) + by_row(row.scale, effects) * scale if structure.has_scale else None
    if structure.effects_on_offset:
        return Predictor(trait, effects, log_scale, habit)
    return Predictor(trait + effects, None, log_scale, habit)


def predictor_given(structure: Structure, parameters: Parameters, data: Data, residuals: Residuals) -> Predictor:
    row = loadings(parameters, data)
    xp = row.mean.__array_namespace__()
    row, visit = row.with_one_visit_term(residuals.visit) if row.visit.ndim > 1 else (row, residuals.visit)
    states = xp.concatenate([visit[:, None], residuals.period], axis=1)
    if structure.carries_state:
        order = in_sequence(structure, data)
        back = xp.argsort(order)
        person = data.person[order]
        earlier = xp.where((person == xp.roll(person, 1)) & (np.arange(len(order)) > 0), xp.roll(order, 1), -1)
        states = carried(states_kept(structure, row, data, earlier[back])[order], states[order])[back]
    effects = row.group + (row.person * residuals.person[data.person]).sum(-1) + (row.period * states[:, 1:]).sum(-1)
    habit = item_terms(structure, row, residuals.habit[data.person], residuals.testlet)
    return predictor(structure, row, effects, states[:, 0], residuals.scale[data.person], habit)


def item_terms(structure: Structure, row: Loadings, habit: Array, testlet: Array) -> Array | None:
    """[row, ..., item]: what standard normal habits [row, ..., item] and testlets [row, ..., testlet] add."""
    between = (slice(None), *[None] * (habit.ndim - 2))
    terms = [row.habit[between] * habit] if structure.has_habits else []
    if structure.n_testlets:
        terms.append((row.testlet[between] * testlet[..., None, :]).sum(-1))
    return sum(terms) if terms else None


def reported_trait(parameters: Parameters, data: Data, at: Predictor) -> Array:
    """The trait that users see. Where person effects bypass the trait, it is the logit averaged over the items."""
    if at.offset is None:
        return at.trait
    xp = parameters.item.__array_namespace__()
    own = parameters.item.shape[1] - data.item_design.shape[1]
    cuts = parameters.item[:, 1:own]
    first_cut = xp.take_along_axis(cuts, (cuts > -FAR / 2).argmax(1)[:, None], axis=1)
    fixed = data.item_design @ parameters.item[:, own:].mean(0) - first_cut.mean()
    return parameters.item[:, 0].mean() * at.trait + at.offset + by_row(fixed, at.trait)


def item_in_row(family: Family, item: Array, item_design: Array) -> tuple[Array, Array]:
    """The family's parameters [..., parameter] and the offset [...] that an item's own terms give it in a row."""
    own = item.shape[-1] - item_design.shape[-1]
    terms = item[..., own:] * item_design
    if not family.n_slope_terms:
        return item[..., :own], terms.sum(-1)
    on_slope = terms[..., : family.n_slope_terms].sum(-1, keepdims=True)
    return item[..., :own] + on_slope * (np.arange(own) == 0), terms[..., family.n_slope_terms :].sum(-1)


def cell_inputs(
    family: Family, item: Array, item_design: Array, at: Predictor
) -> tuple[Array, Array, Array | None, Array]:
    """The family's arguments for one item's parameters [parameter] and habit in one row."""
    own, offset = item_in_row(family, item, item_design)
    return at.trait, offset + sum(part for part in (at.offset, at.habit) if part is not None), at.log_scale, own


def cell_log_prob(family: Family, item: Array, item_design: Array, response: Array, at: Predictor) -> Array:
    """One response to one item in one row, at any number of values of the predictor."""
    return family.log_prob(response, *cell_inputs(family, item, item_design, at))


def _by_item(at: Predictor) -> Predictor:
    """The axes of items, for `jax.vmap`."""
    return Predictor(None, None, None, None if at.habit is None else at.habit.ndim - 1)


def response_log_prob(family: Family, item: Array, data: Data, at: Predictor) -> Array:
    """[item, row, ...], zero without a response. `item` is [item, parameter], or [item, row, parameter]."""

    def cell(item: Array, item_design: Array, response: Array, observed: Array, at: Predictor) -> Array:
        return jnp.where(observed, cell_log_prob(family, item, item_design, response, at), 0.0)

    over_rows = jax.vmap(cell, (0 if item.ndim == 3 else None, 0, 0, 0, 0))
    return jax.vmap(over_rows, (0, None, 1, 1, _by_item(at)))(item, data.item_design, data.response, data.observed, at)


def category_log_probs(family: Family, n_categories: int, item: Array, item_design: Array, at: Predictor) -> Array:
    """[item, category, row, ...]. Categories beyond an item's own have probability zero."""
    if family.has_numbers:
        raise LongirtError("This result needs items with categories, and item_types= makes some continuous or counts.")
    return _by_category(family.log_prob, family, n_categories, item, item_design, at)


def category_expectations(family: Family, n_categories: int, item: Array, item_design: Array, at: Predictor) -> Array:
    """Those probabilities themselves. A continuous or count item has its moments in their place."""
    return _by_category(family.expectation, family, n_categories, item, item_design, at)


def _by_category(
    function: Callable, family: Family, n_categories: int, item: Array, item_design: Array, at: Predictor
) -> Array:
    def cell(item: Array, category: Array, item_design: Array, at: Predictor) -> Array:
        return function(category, *cell_inputs(family, item, item_design, at))

    over_categories = jax.vmap(jax.vmap(cell, (None, None, 0, 0)), (None, 0, None, None))
    return jax.vmap(over_categories, (0, None, None, _by_item(at)))(item, jnp.arange(n_categories), item_design, at)


def draw_responses(family: Family, uniform: Array, item: Array, item_design: Array, at: Predictor) -> Array:
    """Simulated responses [row, item] for a predictor [row] and uniform numbers [row, item]."""

    def cell(item: Array, uniform: Array, item_design: Array, at: Predictor) -> Array:
        return family.quantile(uniform, *cell_inputs(family, item, item_design, at))

    def of_item(own: tuple[Array, Array, Array | None]) -> Array:
        return jax.vmap(cell, (None, 0, 0, 0))(own[0], own[1], item_design, at._replace(habit=own[2]))

    # One item at a time, so that each runs only the search of its own type.
    return jax.lax.map(of_item, (item, uniform.T, None if at.habit is None else at.habit.T)).T
