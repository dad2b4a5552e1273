"""What a family is, and the pieces that several families share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from longirt.data.coding import NUMBER_SLOTS
from longirt.formula.outcome import Responses
from longirt.model.layout import Role, Sites, shared
from longirt.model.parameters import Array
from longirt.model.stated import Stated
from longirt.runtime import stored

# A logit this far out is a probability of exactly 0 or 1, with finite gradients. It marks absent categories.
FAR = 1e6
SLOPE_PRIOR = shared("SphericalT", 1.0)


# Draws of item parameters as users know them: name -> ("cut", "option" or None for one per item; values).
Reported = dict[str, tuple[str | None, Array]]


class Items(NamedTuple):
    """What a family needs to declare its parameters and start them well."""

    response: np.ndarray  # [row, item]
    observed: np.ndarray  # bool [row, item]
    n_categories: tuple[int, ...]
    key: tuple[int, ...] | None
    discrimination: Literal["free", "equal"] | float  # a number fixes it
    common_thresholds: bool
    anchors: dict[int, tuple[float, np.ndarray]]  # item -> its slope and its thresholds on the trait's scale
    bayesian: bool  # priors keep unused categories possible; maximum likelihood gives them probability zero
    paper_priors: bool
    has_scale: bool  # persons have a scale of their own
    guessing: tuple[float, ...] = ()  # [item]: the lower asymptote, or NaN to estimate it
    loading: np.ndarray | None = None  # [item]: on the first component of a larger scale that these are part of
    least_categories: int = 0  # that the table has room for

    @property
    def most_categories(self) -> int:
        return max(*self.n_categories, self.least_categories)

    @property
    def root_role(self) -> Role:
        """For an SD at whose zero the likelihood may peak: a free sign makes that an ordinary point."""
        return "positive" if self.bayesian else "root"

    def take(self, members: np.ndarray) -> Items:
        """Some items of a scale that has no key and no anchors."""
        return self._replace(
            response=self.response[:, members],
            observed=self.observed[:, members],
            n_categories=tuple(self.n_categories[item] for item in members),
            guessing=tuple(self.guessing[item] for item in members),
            loading=None if self.loading is None else self.loading[members],
        )

    def counts(self, item: int) -> np.ndarray:
        """Of each category, or of each value that a continuous or count item took."""
        answers = self.response[self.observed[:, item], item]
        if not self.n_categories[item]:
            return np.unique_counts(answers).counts
        return np.bincount(answers.astype(int), minlength=self.n_categories[item])

    def possible(self, counts: np.ndarray) -> np.ndarray:
        """Which categories get parameters."""
        return (counts > 0) | self.bayesian

    def free(self) -> list[int]:
        return [item for item in range(len(self.n_categories)) if item not in self.anchors]

    def threshold_sets(self) -> list[np.ndarray]:
        """The groups of items that share the spacing of their thresholds."""
        free = np.array(self.free(), int)
        return [free] if self.common_thresholds and free.size else list(free[:, None])


class Origin(NamedTuple):
    """Where the user's zero lies, for reporting: the predictor when every covariate is zero."""

    trait: Array  # [draw, 1]
    offset: Array  # [draw, item]
    log_scale: Array | None  # [draw, 1], for the typical person


class Narrowed(NamedTuple):
    """The same log-probability, for the item `chosen @ parameters + constant`. The first parameter stays first."""

    response: Array
    chosen: Array  # [..., narrow parameter, parameter]
    constant: Array  # [..., narrow parameter]


@dataclass(frozen=True)
class Family(ABC):
    """A response distribution. An item's parameters are one row of a table, as wide as the widest item needs."""

    responses: ClassVar[Responses] = "ordered"
    # The response is normal about the trait, with the item's first parameter as its SD, so integrals are closed forms.
    is_normal: ClassVar[bool] = False
    # Beside the sum in `offset_per_trait`, the log-probability has a second term that depends on the trait alone.
    trait_acts_twice: ClassVar[bool] = False
    is_log_concave: ClassVar[bool] = True  # in the trait

    # So many of the items' terms, the first, add to the first parameter and not to the offset.
    n_slope_terms: int = field(default=0, kw_only=True)

    @property
    def has_numbers(self) -> bool:
        """Whether some of several items are continuous or counts, so that their answers cannot be listed."""
        return False

    @abstractmethod
    def width(self, n_categories: int) -> int:
        """How many parameters an item with this many categories has."""

    @abstractmethod
    def n_categories(self, width: int) -> int:
        """The reverse of `width`."""

    @abstractmethod
    def declare(self, sites: Sites, items: Items) -> None:
        """Add the item parameters to `sites`, with starting values and default priors."""

    @abstractmethod
    def log_prob(self, response: Array, trait: Array, offset: Array, log_scale: Array | None, item: Array) -> Array:
        """One response to one item [parameter], elementwise over `trait`, `offset` and `log_scale`."""

    @abstractmethod
    def report(self, item: Array, origin: Origin) -> Reported:
        """Draws [draw, item, parameter] in the terms of the family's equation."""

    @abstractmethod
    def table(self, stated: Stated, n_items: int) -> tuple[np.ndarray, list[int]]:
        """The reverse of `report`, for simulation: the item table, and each item's number of categories."""

    def expectation(self, slot: Array, trait: Array, offset: Array, log_scale: Array | None, item: Array) -> Array:
        """The probability of the category `slot`. For a continuous or count item, the mean of that power of it."""
        return jnp.exp(self.log_prob(slot, trait, offset, log_scale, item))

    def narrowed(self, response: Array, width: int) -> Narrowed | None:
        """The few of an item's `width` parameters that each response depends on, where that saves derivatives."""
        return None

    def is_number(self, item: Array) -> Array:
        return False

    def offset_unit(self, item: Array) -> Array:
        """An offset of 1 in the units in which the item's effects are reported."""
        return 1.0

    def penalty_note(self, n_penalised: int) -> str:
        """For the user, where `declare` has put a penalty on so many parameters."""
        return f"A weak penalty keeps finite the slopes of options that hardly anyone chose ({n_penalised} in all)."

    def offset_per_trait(self, item: Array) -> Array:
        """[...] for `item` [..., parameter]: trait and offset act through the sum `offset + this * trait`."""
        return item[..., 0]

    def logits_per_offset(self, discrimination: Array) -> Array:
        """How far an offset of 1 moves the logit of an item with this reported discrimination."""
        return 1.0

    def contains(self, other: Family) -> bool:
        """Whether the other family's items, without effects of their own, are a special case of this one's."""
        return other == self

    def points_up(self, item: np.ndarray, items: Items) -> bool:
        """Whether the trait runs the documented way: with the majority of items, and then with the first."""
        return bool((np.sign(item[:, 0]).sum() or item[0, 0]) >= 0)

    def quantile(self, uniform: Array, trait: Array, offset: Array, log_scale: Array | None, item: Array) -> Array:
        """The response that a uniform number gives, for simulation."""
        categories = jnp.arange(self.n_categories(len(item)))
        log_probs = jax.vmap(lambda category: self.log_prob(category, trait, offset, log_scale, item))(categories)
        cumulative = jnp.cumsum(jnp.exp(log_probs))
        return (cumulative < uniform * cumulative[-1]).sum()


@dataclass(frozen=True)
class NumberFamily(Family):
    """Of items that are continuous or counts. Results know such an item by its moments, up to the third."""

    @property
    def has_numbers(self) -> bool:
        return True

    def width(self, n_categories: int) -> int:
        return NUMBER_SLOTS

    def n_categories(self, width: int) -> int:
        return NUMBER_SLOTS

    @abstractmethod
    def moments(self, trait: Array, offset: Array, item: Array) -> tuple[Array, Array, Array]:
        """The means of the response, its square and its cube."""

    def expectation(self, slot: Array, trait: Array, offset: Array, log_scale: Array | None, item: Array) -> Array:
        by_power = enumerate((1.0, *self.moments(trait, offset, item)))
        return sum(jnp.where(slot == power, moment, 0.0) for power, moment in by_power)

    def is_number(self, item: Array) -> Array:
        return True


@contextmanager
def part_of(sites: Sites, members: Any, width: int) -> Iterator[Sites]:
    """The same sites, in which the item table is cut to some items and its first columns."""
    part = copy(sites)
    part.index = sites.index._replace(item=sites.index.item[members, :width])
    part.constant = sites.constant._replace(item=sites.constant.item[members, :width].copy())
    yield part
    sites.constant.item[members, :width] = part.constant.item


def pick(values: Array, category: Array) -> Array:
    """`values[category]` as a masked sum, which vectorises in both directions where a gather would not."""
    return stored(jnp.where(jnp.arange(len(values), dtype=jnp.int32) == category, stored(values), 0.0).sum())


def _small_odds(logit: Array) -> Array:
    return jnp.exp(jnp.where(logit >= 0, -logit, logit))  # abs() would have the wrong second derivative at 0


@jax.custom_jvp
def log_sigmoids(first: Array, second: Array) -> Array:
    """ln sigmoid(first) + ln sigmoid(second) with one logarithm, right in both tails."""
    product = (1 + _small_odds(first)) * (1 + _small_odds(second))
    return jnp.minimum(first, 0) + jnp.minimum(second, 0) - jnp.log(product)


@log_sigmoids.defjvp
def _log_sigmoids_jvp(logits: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    first, second = (jnp.where(logit >= 0, _small_odds(logit), 1.0) / (1 + _small_odds(logit)) for logit in logits)
    return log_sigmoids(*logits), first * tangents[0] + second * tangents[1]


def log_softmax_at(category: Array, slopes: Array, intercepts: Array, trait: Array) -> Array:
    """The log-probability of one category when the logits are `slopes * trait + intercepts`."""
    spread = (slice(None),) + (None,) * jnp.ndim(trait)
    logits = slopes[spread] * trait + intercepts[spread]
    top = jax.lax.stop_gradient(logits.max(0))
    return pick(slopes, category) * trait + pick(intercepts, category) - top - jnp.log(jnp.exp(logits - top).sum(0))


def declare_discriminations(sites: Sites, items: Items, guess: np.ndarray) -> np.ndarray:
    """Fill the first column of the item table. Returns the starting values."""
    free = items.free()
    column = sites.index.item[:, 0]
    start = guess.copy()
    if not isinstance(items.discrimination, str):
        sites.constant.item[free, 0] = start[:] = items.discrimination
    elif items.discrimination == "equal" and free:
        start[:] = np.abs(guess).mean()
        sites.add("discrimination", start[0], SLOPE_PRIOR, column[free], np.ones(len(free)), role="slope")
    else:
        sites.add("discrimination", start[free], SLOPE_PRIOR, column[free], role="slope")
    for item, (slope, _) in items.anchors.items():
        sites.constant.item[item, 0] = slope
    return start


def padded(rows: list[np.ndarray], fill: Any) -> np.ndarray:
    """Rows of unequal length as a table."""
    table = np.broadcast_to(fill, (len(rows), max(map(len, rows)))).astype(float)
    for item, row in enumerate(rows):
        table[item, : len(row)] = row
    return table


def unbounded(values: Array) -> Array:
    """Show the marks of absent categories as the infinities that they stand for."""
    xp = values.__array_namespace__()
    return xp.where(abs(values) > FAR / 2, xp.copysign(np.inf, values), values)
