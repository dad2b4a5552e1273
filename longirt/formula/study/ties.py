"""Columns that were made from others by hand: functions of time alone, and products and powers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from longirt.formula.grouping import distinct_rows, varies_within
from longirt.formula.levels import Label, plain

_ROUNDED = 2e-3  # of a column's SD: what storing a product with a few decimals leaves
_EXACT = 1e-6
_FEW_LEVELS = 12
_SAMPLE = 96  # rows on which every pair is screened


class Operand(NamedTuple):
    """A column's numbers, or with a `level` whether it has that value."""

    name: str
    level: Label | None = None

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        column = frame[self.name]
        return (column if self.level is None else column == self.level).to_numpy(float)


class Product(NamedTuple):
    """c0 + c1 a + c2 b + c3 a b, which covers centred operands. A square has a = b, and a cube is a times a square."""

    first: Operand
    second: Operand
    coefficients: tuple[float, ...]

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.first.name, self.second.name]))

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        return _basis(self.first.values(frame), self.second.values(frame)) @ self.coefficients


def determines(frame: pd.DataFrame, key: Sequence[str], name: str) -> bool:
    """Whether a column is a function of the key. Values that seldom repeat determine anything, so most must repeat."""
    place = distinct_rows(frame[list(key)])[1]
    return bool((np.bincount(place) > 1).mean() >= 0.5) and not varies_within(frame[name], place).any()


def functions_of_time(frame: pd.DataFrame, planned: pd.Series, names: Sequence[str]) -> tuple[str, ...]:
    """Those of the named columns that time or its `planned` visit determines, or that keep its rank order exactly."""
    time = str(planned.name)

    def follows(name: str) -> bool:
        pair = frame[[time, name]]
        if determines(pair, [time], name) or determines(pair.assign(**{time: planned.array}), [time], name):
            return True
        if not pair.dtypes.eq(float).all():
            return False
        steps = np.diff(pair.to_numpy()[np.argsort(pair[time].to_numpy())], axis=0)
        return not steps[steps[:, 0] == 0, 1].any() and bool((steps[:, 1] >= 0).all() or (steps[:, 1] <= 0).all())

    return tuple(filter(follows, names))


def find_products(
    frame: pd.DataFrame, person: np.ndarray, names: Sequence[str], time: str | None, arm: str | None
) -> dict[str, Product]:
    """The named columns that are products of others, each after its own sources. Time and the arm follow nothing."""
    targets = [name for name in names if name not in (time, arm) and frame[name].dtype == float]
    sources = list(dict.fromkeys([*filter(None, (time, arm)), *names]))
    if not targets or len(sources) < 2:
        return {}
    changing = {name for name in sources if varies_within(frame[name], person).any()}
    frame = distinct_rows(frame[sources])[0]
    operands = [operand for name in sources for operand in _operands(frame[name])]
    found = []
    for name, first, second in _screened(frame, targets, operands):
        used = {first.name, second.name}
        # In a crossover, treatment and period determine the sequence, which was there before either.
        if name not in used and (name in changing or not used & changing):
            error, product = _fitted(frame, name, first, second, may_be_logical=used & changing <= {time})
            found += [(max(error, _EXACT), name, product)] * (error < _ROUNDED)
    products: dict[str, Product] = {}
    for _, name, product in sorted(found, key=lambda entry: entry[0]):
        if name not in products and name not in _ancestors(product, products):
            products[name] = product
    return dict(sorted(products.items(), key=lambda entry: len(_ancestors(entry[1], products))))


def _ancestors(product: Product, products: dict[str, Product]) -> set[str]:
    return set(product.sources).union(*(_ancestors(products[s], products) for s in product.sources if s in products))


def _operands(column: pd.Series) -> list[Operand]:
    name = str(column.name)
    values = [plain(value) for value in column.drop_duplicates().sort_values().head(_FEW_LEVELS + 1)]
    has_numbers = not any(isinstance(value, str) for value in values)
    # Either value of two spans the same columns as the other, or as their numbers.
    levels = values if 2 < len(values) <= _FEW_LEVELS else values[1:2] * (len(values) == 2 and not has_numbers)
    return [Operand(name)] * has_numbers + [Operand(name, level) for level in levels]


def _basis(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(1.0, first, second, first * second), axis=-1)


def _standardized(values: np.ndarray) -> np.ndarray:
    spread = values.std(axis=-1, keepdims=True)
    return (values - values.mean(axis=-1, keepdims=True)) / np.where(spread > 0, spread, 1)


def _screened(
    frame: pd.DataFrame, targets: list[str], operands: list[Operand]
) -> Iterator[tuple[str, Operand, Operand]]:
    """The pairs that reproduce a target on a few rows, among them each target's extremes."""
    extremes = [end(frame[name].to_numpy()) for name in targets for end in (np.argmin, np.argmax)]
    sample = frame.iloc[np.unique(np.r_[np.linspace(0, len(frame) - 1, _SAMPLE).astype(int), extremes])]
    columns = _standardized(np.array([operand.values(sample) for operand in operands]))
    wanted = _standardized(sample[targets].to_numpy().T).T
    for place, first in enumerate(operands):
        directions, sizes, _ = np.linalg.svd(_basis(columns[place], columns[place:]), full_matrices=False)
        explained = ((directions * (sizes > 1e-9)[:, None]).mT @ wanted) ** 2
        for other, target in np.argwhere(explained.sum(axis=1) > len(sample) * (1 - (10 * _ROUNDED) ** 2)):
            yield targets[target], first, operands[place + other]


def _fitted(
    frame: pd.DataFrame, name: str, first: Operand, second: Operand, *, may_be_logical: bool
) -> tuple[float, Product]:
    """The product nearest to the column, and its error in the column's SDs. It is infinite for a coincidence."""
    a = first.values(frame)
    b = second.values(frame)
    wanted = frame[name].to_numpy()
    basis = _basis(a, b)
    lengths = np.linalg.norm(basis, axis=0).clip(1e-300)
    scaled, _, rank, _ = np.linalg.lstsq(basis / lengths, wanted, rcond=1e-13)
    product = Product(first, second, tuple((scaled / lengths).tolist()))
    cells = pd.DataFrame({"a": a, "b": b, "wanted": wanted}).drop_duplicates(["a", "b"])
    if first == second and rank == 2:  # an indicator of one level, such as a hand-made dummy of the arm
        is_product = True
    elif first.name == second.name:
        # Three values lie on some parabola, so there it must turn at zero or at their mean.
        _, linear, also_linear, square = product.coefficients
        turns_at = [abs(linear + also_linear + 2 * square * centre) for centre in (0, cells["a"].mean())]
        is_product = first == second and (len(cells) > 3 or min(turns_at) < 0.1 * abs(square) * a.std())
    elif len(cells) <= 4:  # likewise any four cells fit, so a product must set one of them apart
        is_product = rank == 4 and may_be_logical and cells["wanted"].value_counts().max() == 3
    else:
        is_product = rank == 4 and abs(product.coefficients[3]) * a.std() * b.std() > _ROUNDED * wanted.std()
    error = np.sqrt(np.mean((basis @ product.coefficients - wanted) ** 2)) / (wanted.std() or np.nan)
    return float(error) if is_product else np.inf, product
