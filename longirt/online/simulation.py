"""Try an adaptive test on simulated persons, or replay it on recorded answers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.arguments import require_choice, require_number
from longirt.data.table import as_frame, require_columns
from longirt.errors import LongirtError
from longirt.online.adaptive import AdaptiveTest
from longirt.online.bank import Bank, as_bank
from longirt.online.by_id import numbers_by_id
from longirt.online.likelihood import posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PERSONS = 1_000_000
_TEST_OPTIONS = ("method", "select", "se", "min_items", "max_items", "difficulties", "discriminations")


class _Taker(NamedTuple):
    label: Any
    bank: Bank
    categories: np.ndarray  # [item]: what they would answer, -1 where that is unknown
    truth: float


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """What `simulate` returns.

    Attributes:
        steps: By number of answers: `bias`, `rmse`, `mean_se`, `mean_length`, the share of tests still `running`, the
            `max_exposure` of any item, and the share of `items_used`. A finished test keeps its last estimate.
        persons: Each test's `truth`, final `estimate` and `se`, and `length`.
        items: The share of tests that gave each item, as `exposure`, and its last `difficulty` and
            `discrimination`.
    """

    steps: pd.DataFrame
    persons: pd.DataFrame
    items: pd.DataFrame

    def plot(self, of: str = "rmse", ax: Axes | None = None, label: str | None = None) -> Axes:
        """Draw a column of `steps`. Pass the returned axes to another simulation's `plot` to compare the two."""
        from longirt.online.plot import plot_steps

        return plot_steps(self.steps, of, ax, label)

    def __repr__(self) -> str:
        return f"{len(self.persons):,} adaptive tests, by step:\n{self.steps.round(3)}"


def simulate(
    bank: Any,
    responses: Any = None,
    *,
    persons: int = 500,
    traits: Any = None,
    history: bool = False,
    seed: int | None = 0,
    **options: Any,
) -> Simulation:
    """Give an adaptive test to one person after another. Item estimates and exposure carry over between them.

    Args:
        bank: A `Bank`, or an item fit.
        responses: Recorded answers, with a row per test and a column per item, and for a fit its covariates. An item
            without an answer is never asked. By default answers are simulated from the bank.
        persons: How many persons to draw from the bank's prior, without `responses` or `traits`.
        traits: True traits, one per test. For recorded answers the default is the posterior mean from the whole row.
        history: With a fit and `responses`, take each row's prior from all of the person's earlier rows.
        seed: The same seed gives the same persons and answers, whatever the rules.
        **options: `method`, `select`, `se`, `min_items`, `max_items`, `difficulties` and `discriminations`, as in
            `AdaptiveTest`.
    """
    if history and (responses is None or isinstance(bank, Bank)):
        raise LongirtError("history=True needs a fit and a table of visits, such as longirt.simulate(fit).")
    for name in options:
        require_choice("option", name, _TEST_OPTIONS)
    answering, selecting = np.random.default_rng(seed).spawn(2)
    if responses is None:
        takers = _simulated(as_bank(bank), persons, traits, answering)
    else:
        takers = _recorded(bank, as_frame(responses), traits, history)
    labels = []
    truths = []
    paths = []
    for taker in takers:
        scored = replace(taker.bank, choices=None)  # an option may be called "right" and be wrong
        test = AdaptiveTest(scored, seed=selecting, **options)
        paths.append(_take(test, taker.categories))
        labels.append(taker.label)
        truths.append(taker.truth)
        for name, moved in ("difficulties", test.estimates.items), ("discriminations", test.estimates.discriminations):
            if options.get(name) is not None or not np.array_equal(moved, getattr(taker.bank, name)):
                options[name] = moved
    if not paths:
        raise LongirtError("There is nobody to test. Give at least one row with an answer, or one trait.")
    items = pd.DataFrame(
        {"difficulty": test.estimates.items, "discrimination": test.estimates.discriminations}, test.bank.items
    )
    return _summary(paths, pd.Series(truths, labels), items)


def _simulated(bank: Bank, n_persons: int, traits: Any, rng: np.random.Generator) -> Iterator[_Taker]:
    """Traits lie on the bank's grid."""
    prior = np.exp(bank.log_prior)
    if traits is None:
        require_number("persons", n_persons, 1, MAX_PERSONS, whole=True)
        traits = rng.choice(bank.grid, n_persons, p=prior.sum(1))
    traits = numbers_by_id("traits", traits)
    if not traits.between(*bank.grid[[0, -1]]).all():
        raise LongirtError(f"traits= must lie between {bank.grid[0]:.1f} and {bank.grid[-1]:.1f} for this bank.")
    for label, node in zip(traits.index, bank.node(traits.to_numpy()), strict=True):
        second = (bank.log_prior[node] + rng.gumbel(size=prior.shape[1])).argmax()
        log_probs = bank.log_probs[:, :, node, second]
        yield _Taker(label, bank, (log_probs + rng.gumbel(size=log_probs.shape)).argmax(1), bank.grid[node])


def _recorded(source: Any, frame: pd.DataFrame, traits: Any, history: bool) -> Iterator[_Taker]:
    if isinstance(source, Bank):
        require_columns(frame, map(str, source.items), "item")
        columns = [source.encode(np.full(len(frame), n), frame[str(item)]) for n, item in enumerate(source.items)]
        rows = np.flatnonzero(np.max(columns, axis=0) >= 0)
        codes = np.transpose(columns)[rows]
        banks = iter([source] * len(rows))
    else:
        from longirt.online.from_fit import banks_for_rows

        design, fields = banks_for_rows(source, frame, history)
        banks = (Bank(**keywords) for keywords in fields)
        rows = design.position[design.answered]
        codes = design.rows.codes[design.answered]
    truths = None if traits is None else numbers_by_id("traits", traits, frame.index).to_numpy()
    for row, bank, categories in zip(rows, banks, codes, strict=True):
        yield _Taker(frame.index[row], bank, categories, _from_all(bank, categories) if truths is None else truths[row])


def _from_all(bank: Bank, categories: np.ndarray) -> float:
    answered = np.flatnonzero(categories >= 0)
    return posterior(bank, bank.log_probs[answered, categories[answered]].sum(0)[None])[0][0]


def _take(test: AdaptiveTest, categories: np.ndarray) -> np.ndarray:
    """[step, 3]: the estimate, its error and the item just answered, from step 0."""
    test.available &= categories >= 0
    path = [(test.estimate, test.se, -1)]
    while (item := test.next_item()) is not None:
        place = test.bank.place(item)
        test.record(item, test.bank.categories[place].codes[categories[place]])
        path.append((test.estimate, test.se, place))
    return np.array(path)


def _summary(paths: list[np.ndarray], truth: pd.Series, items: pd.DataFrame) -> Simulation:
    length = np.array([len(path) - 1 for path in paths])
    joined = np.concatenate(paths)
    start = np.cumsum(length + 1) - length - 1
    given = np.zeros(len(items))
    steps = []
    for step in range(length.max() + 1):
        estimate, se, item = joined[start + np.minimum(step, length)].T
        given += np.bincount(item[(length >= step) & (step > 0)].astype(int), minlength=len(given))
        error = estimate - truth.to_numpy()
        steps.append(
            {
                "bias": error.mean(),
                "rmse": np.sqrt((error**2).mean()),
                "mean_se": se.mean(),
                "mean_length": np.minimum(step, length).mean(),
                "running": (length > step).mean(),
                "max_exposure": given.max() / len(paths),
                "items_used": (given > 0).mean(),
            }
        )
    persons = pd.DataFrame({"truth": truth.to_numpy(), "estimate": estimate, "se": se, "length": length}, truth.index)
    items = items.assign(exposure=given / len(paths))[["exposure", *items]]
    return Simulation(pd.DataFrame(steps).rename_axis("step"), persons, items)
