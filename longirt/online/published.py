"""A published table of graded items as a bank's tables."""

from typing import Any

import numpy as np
import pandas as pd

from longirt.data.table import as_frame
from longirt.errors import LongirtError
from longirt.model.anchor_tables import Anchor, read_row, rows_by_item
from longirt.model.families.base import FAR
from longirt.wording import listed


def published_items(table: Any) -> dict[str, Anchor]:
    """Each item's slope and thresholds. The table is read as for `anchors=`."""
    frame = as_frame(table)
    try:
        items = {item: read_row(item, row) for item, row in rows_by_item(frame, _names(frame)).items()}
    except LongirtError as refusal:
        raise LongirtError(f"A bank's table is read as anchors= is. {refusal}") from None
    cuts = {item: slope * thresholds for item, (slope, thresholds) in items.items()}
    if wrong := [item for item, row in cuts.items() if not np.isfinite(row).all() or (np.diff(row) <= 0).any()]:
        raise LongirtError(
            f"The thresholds of {listed(wrong)} are out of order or not finite. Check that they are a graded model's, "
            "and not partial credit steps."
        )
    return items


def _names(frame: pd.DataFrame) -> list[str]:
    """In the first column of text or of item numbers, unless the index has been set."""
    columns = [
        column
        for name, column in frame.items()
        if str(name).casefold().startswith(("item", "id")) or not pd.api.types.is_numeric_dtype(column)
    ]
    is_unset = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    return [str(name).strip() for name in (columns[0] if columns and is_unset else frame.index)]


def graded_log_probs(items: list[Anchor], grid: np.ndarray) -> np.ndarray:
    """[item, category, node]: sigmoid(x) - sigmoid(y) = sigmoid(x) * sigmoid(-y) * (1 - exp(y - x))."""
    log_probs = np.full((len(items), 1 + max(len(thresholds) for _, thresholds in items), len(grid)), -FAR)
    for table, (slope, thresholds) in zip(log_probs, items, strict=True):
        edges = np.r_[-np.inf, slope * thresholds, np.inf][:, None]
        outside = np.logaddexp(0, edges[:-1] - slope * grid) + np.logaddexp(0, slope * grid - edges[1:])
        table[: len(edges) - 1] = np.log(-np.expm1(edges[:-1] - edges[1:])) - outside
    return log_probs
