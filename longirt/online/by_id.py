"""Numbers that users give for each person or item."""

from typing import Any

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.wording import listed


def numbers_by_id(name: str, values: Any, ids: pd.Index | None = None) -> pd.Series:
    """A Series, dict or list as finite floats. Given `ids`, it may be one number too, and must cover them."""
    if ids is not None and not isinstance(values, pd.Series | dict):
        if np.ndim(values) and np.shape(values) != ids.shape:
            raise LongirtError(f"{name}= must be one number, or {len(ids)} of them.")
        values = pd.Series(values, ids)
    if np.ndim(values) != 1 and not isinstance(values, dict):
        raise LongirtError(f"{name}= must be a Series, a dict or a list of numbers.")
    series = pd.to_numeric(pd.Series(values), errors="coerce").astype(float)
    if ids is not None and series.index.equals(ids):
        ids = None
    elif series.index.has_duplicates:
        raise LongirtError(f"{name}= lists {listed(series.index[series.index.duplicated()])} twice. Give each once.")
    series = series if ids is None else series.reindex(ids)
    if not np.isfinite(series).all():
        raise LongirtError(f"{name}= has no finite number for {listed(series.index[~np.isfinite(series)])}. Give one.")
    return series
