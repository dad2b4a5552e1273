"""One column as plain numbers."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.adam import refuse_derived_rows
from longirt.data.answers import NO_NUMBER, Code, code_of, is_missing, missing_by_item
from longirt.data.table import as_text, require_columns
from longirt.errors import LongirtError
from longirt.wording import counted, listed


def numeric_column(frame: pd.DataFrame, name: str, missing: Any = None) -> np.ndarray:
    """`numbers_of` an outcome that must have some."""
    require_columns(frame, [name], "outcome")
    refuse_derived_rows(frame)
    numbers = numbers_of(frame[name], missing_by_item(frame, missing, (name,))[0])
    if np.isnan(numbers).all():
        raise LongirtError(f"Column {name!r} has no values. Choose another outcome, or check missing=.")
    return numbers


def numbers_of(column: pd.Series, missing: Collection[Code]) -> np.ndarray:
    """Floats, NaN in the gaps. Numbers written as text are read; words and infinities are refused."""
    if column.dtype.kind in "mMc":
        raise LongirtError(f"Column {column.name!r} holds {column.dtype} values. Convert it to plain numbers first.")
    numbers, words = numbers_and_words(column, missing)
    if (bad := words | np.isinf(numbers)).any():
        raise LongirtError(
            f"Column {column.name!r} must hold finite numbers, but has {listed(column[bad].astype(str).unique())} in "
            f"{counted(int(bad.sum()), 'row')}. Correct them, or name them in missing= if they mean no answer."
        )
    return numbers


def numbers_and_words(column: pd.Series, missing: Collection[Code]) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number or NaN, and whether it is a word."""
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        gaps = np.isin(numbers, [code for code in missing if isinstance(code, float)])
        return np.where(gaps, np.nan, numbers), np.zeros(len(column), dtype=bool)
    rows, distinct = pd.factorize(as_text(column))
    cells = [np.nan if is_missing(cell, missing) or cell.strip() in NO_NUMBER else code_of(cell) for cell in distinct]
    words = np.array([*(isinstance(cell, str) for cell in cells), False])
    return np.array([*(np.nan if isinstance(cell, str) else cell for cell in cells), np.nan])[rows], words[rows]
