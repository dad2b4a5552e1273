"""An item bank as tables on a grid of the trait, so that each step of a test is a look-up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import log_expit, log_softmax

from longirt.arguments import require_number
from longirt.data.answers import Code, is_missing
from longirt.data.categories import Categories
from longirt.data.coding import Coding
from longirt.errors import LongirtError
from longirt.online.by_id import numbers_by_id
from longirt.online.information import fisher_information
from longirt.wording import listed, shown

if TYPE_CHECKING:
    from longirt.results.core.fitted import Fitted

_RIGHT_OR_WRONG = Categories((0.0, 1.0), ("0", "1"))
_GRID = np.linspace(-10, 10, 801)


@dataclass(frozen=True, eq=False)
class Bank:
    """Items with fixed parameters, and a prior. Make one with `from_fit`, `from_table` or `from_difficulties`.

    The second axis of nodes is for a model's other latent variable: the IREM's person scale or Liu-Hedeker's visit
    term. Other models have one node there.
    """

    items: pd.Index
    categories: tuple[Categories, ...] = field(repr=False)
    missing: tuple[tuple[Code, ...], ...] = field(repr=False)
    grid: np.ndarray = field(repr=False)  # [node]: evenly spaced traits
    log_probs: np.ndarray = field(repr=False)  # [item, category, node, second node]
    log_prior: np.ndarray = field(repr=False)  # [node, second node]
    information: np.ndarray = field(repr=False)  # [item, node]
    difficulties: np.ndarray = field(repr=False)  # [item]: for a fit, where the item tells most
    is_right_or_wrong: bool = field(repr=False)
    discriminations: np.ndarray = field(repr=False)  # [item]: 1 in the nominal model, whose options have their own
    choices: Coding | None = field(default=None, repr=False)  # the options that a key scores as wrong or right

    @classmethod
    def from_difficulties(cls, difficulties: Any, discriminations: Any = 1.0) -> Bank:
        """Items answered 0 or 1, with `P(1) = logistic(discrimination * (trait - difficulty))` and a N(0, 1) prior.

        `difficulties` is a Series or dict by item, such as `rate(events).items`, or a list.
        """
        located = numbers_by_id("difficulties", difficulties)
        if located.empty:
            raise LongirtError("A bank needs at least one item. Give its difficulty.")
        slopes = numbers_by_id("discriminations", discriminations, located.index).to_numpy()[:, None]
        logits = slopes * (_GRID - located.to_numpy()[:, None])
        tables = _on_standard_grid(log_expit(np.stack([-logits, logits], axis=1)))
        n_items = len(located)
        return cls(
            located.index,
            (_RIGHT_OR_WRONG,) * n_items,
            ((),) * n_items,
            *tables,
            located.to_numpy(),
            True,
            slopes[:, 0],
        )

    @classmethod
    def from_table(cls, table: Any, *, lowest: int) -> Bank:
        """Graded items as they are published, with a N(0, 1) prior.

        Args:
            table: A row for each item, with its name and the columns that `anchors=` takes, such as `a`, `b1`, `b2`.
            lowest: The code of each item's lowest answer, usually 0 or 1. The others count up from it.
        """
        from longirt.online.published import graded_log_probs, published_items  # it loads JAX, which rating does not

        require_number("lowest", lowest, -1000, 1000, whole=True)
        items = published_items(table)
        grid, log_probs, log_prior, information = _on_standard_grid(graded_log_probs(list(items.values()), _GRID))
        codes = [range(lowest, lowest + len(thresholds) + 1) for _, thresholds in items.values()]
        categories = tuple(Categories(tuple(map(float, own)), tuple(map(str, own))) for own in codes)
        tables = grid, log_probs, log_prior, information, grid[information.argmax(1)]
        slopes = np.array([slope for slope, _ in items.values()])
        return cls(pd.Index(items), categories, ((),) * len(items), *tables, log_probs.shape[1] == 2, slopes)

    @classmethod
    def from_fit(cls, fit: Fitted, today: Mapping[str, Any] | None = None, history: Any = None) -> Bank:
        """The items of any item fit, on the scale of its `traits()`, with the prior for one person's visit.

        Args:
            today: The visit's time and covariates, such as `{"week": 8, "arm": "drug"}`. Those that did not change in
                `history` may be left out. Without it the prior is that of an average row of the fitted data.
            history: The person's earlier rows, with the columns of the fitted table. Items may be blank.
        """
        from longirt.online.from_fit import bank_for_visit

        return cls(**bank_for_visit(fit, today, history))

    def place(self, item: Any) -> int:
        if not (pd.api.types.is_hashable(item) and item in self.items):
            raise LongirtError(f"The bank has no item {shown(item)}. Its items are {listed(self.items)}.")
        return self.items.get_loc(item)

    def category(self, place: int, response: Any) -> int:
        """A response in the user's codes or labels as a category from 0, or -1 for no answer."""
        if pd.api.types.is_scalar(response):
            if pd.isna(response) or is_missing(response, self.missing[place]):
                return -1
            choices = self.choices
            option = choices and Categories(choices.values[place], choices.labels[place]).find(response)
            if choices and choices.key and option is not None:
                return int(option == choices.key[place])
            if (found := self.categories[place].find(response)) is not None:
                return found
        raise LongirtError(
            f"Item {shown(self.items[place])} has no category {shown(response)}. Give one of "
            f"{listed(self.categories[place].labels, 12)}."
        )

    def encode(self, places: np.ndarray, responses: pd.Series) -> np.ndarray:
        """`category` for many responses."""
        number, values = pd.factorize(responses, use_na_sentinel=False)
        pair, pairs = pd.factorize(places * len(values) + number)
        return np.array([self.category(n // len(values), values[n % len(values)]) for n in pairs], int)[pair]

    def node(self, trait: Any) -> np.ndarray:
        """The nearest node of the grid."""
        steps = np.rint((trait - self.grid[0]) / (self.grid[1] - self.grid[0]))
        return steps.clip(0, len(self.grid) - 1).astype(int)


def _on_standard_grid(log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A bank's `grid`, `log_probs`, `log_prior` and `information`, from [item, category, node]."""
    log_probs = log_probs[..., None]
    return _GRID, log_probs, log_softmax(-(_GRID**2) / 2)[:, None], fisher_information(_GRID, log_probs)[..., 0]


def as_bank(source: Any, today: Mapping[str, Any] | None = None, history: Any = None) -> Bank:
    if not isinstance(source, Bank):
        return Bank.from_fit(source, today, history)
    if today is not None or history is not None:
        raise LongirtError("A bank has its prior already. Pass the fit itself with today= and history=.")
    return source
