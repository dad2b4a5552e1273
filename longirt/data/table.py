"""A user's table as a pandas frame, and its columns by name."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.wording import listed, nearest


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas or polars table as a pandas frame with text for column names. The input is never changed."""
    if type(data).__module__.startswith("polars") and hasattr(data, "lazy"):
        import polars

        # Unlike an Enum's, a Categorical's levels are in the order of the rows, which nobody chose.
        data = data.lazy().with_columns(polars.col(polars.Categorical).cast(polars.String)).collect().to_pandas()
    if not isinstance(data, pd.DataFrame):
        raise LongirtError(
            f"The data must be a pandas or polars DataFrame, not a {type(data).__name__}. "
            "Open a file with longirt.read(path), or wrap columns in pandas.DataFrame(...)."
        )
    if data.empty:
        raise LongirtError(
            f"The table is empty: it has {len(data)} rows and {data.shape[1]} columns. Check the file or the filter."
        )
    return data.set_axis([_column_name(name) for name in data.columns], axis="columns")


def _column_name(name: Any) -> str:
    return "_".join(str(part) for part in name if part != "") if isinstance(name, tuple) else str(name)


def require_columns(frame: pd.DataFrame, names: Iterable[str], role: str = "column") -> None:
    """Refuse names that are not exactly one column of the frame. `role` says what they were wanted for."""
    present = Counter(str(name) for name in frame.columns)
    names = [names] if isinstance(names, str) else list(names)
    if absent := [name for name in names if not present[name]]:
        others = f" Also absent: {listed(absent[1:])}." if absent[1:] else ""
        raise LongirtError(f"The {role} {absent[0]!r} is not in the data. {_hint(frame, absent[0])}{others}")
    for name in names:
        if present[name] > 1:
            raise LongirtError(f"The data have {present[name]} columns named {name!r}. Rename or drop all but one.")


def named_column(frame: pd.DataFrame, option: str, name: object) -> pd.Series:
    """The column that a keyword such as `arm=` names."""
    if not isinstance(name, str):
        raise LongirtError(f"{option}= takes the name of one column, not a {type(name).__name__}.")
    require_columns(frame, [name], f"{option} column")
    return frame[name]


def _hint(frame: pd.DataFrame, name: str) -> str:
    if name in frame.index.names:
        return "It is in the index: use data.reset_index()."
    columns = [str(column) for column in frame.columns]
    if near := nearest(name, columns):
        return f"The nearest names are {listed(near)}."
    return f"Its columns are {listed(columns, 12)}."


def as_text(column: pd.Series) -> pd.Series:
    """The cells as text, with "" in the gaps."""
    return column.astype("str").fillna("")


def numbered(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the column's distinct values (-1 for a gap), and those values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.codes, column.cat.categories
    return factorized(column)


def factorized(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """`numbered` in order of appearance, without a categorical's unused levels."""
    try:
        return pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise LongirtError(f"Column {column.name!r} holds lists or other objects. Give one value per cell.") from error


def gaps(column: pd.Series) -> np.ndarray:
    """Missing values and blank text."""
    if column.dtype.kind not in "OU":
        return column.isna().to_numpy()
    rows, distinct = numbered(column)
    return np.append(distinct.astype("str").str.strip() == "", True)[rows]


def whole_if_possible(numbers: pd.Series) -> pd.Series:
    """Floats as integers if all are whole and none is missing, so that id 7 does not show as 7.0."""
    return numbers.astype("int64") if ((numbers == numbers.round()) & (numbers.abs() < 2**53)).all() else numbers


def with_columns(frame: pd.DataFrame, columns: pd.DataFrame) -> pd.DataFrame:
    """A copy with these columns, row for row. `assign` adds them one by one, and warns after a hundred."""
    joined = pd.concat([frame.drop(columns=columns.columns, errors="ignore"), columns.set_axis(frame.index)], axis=1)
    joined.attrs = frame.attrs
    return joined[list(dict.fromkeys([*frame, *columns]))].copy()
