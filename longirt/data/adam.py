"""CDISC's conventions: rows that are not observed answers, and the columns that spell out items' codes."""

import re

import pandas as pd

from longirt.data.table import as_text
from longirt.errors import LongirtError
from longirt.wording import counted, listed

ITEM_LABELS = "item_labels"
"""The entry of `DataFrame.attrs` that holds `{item: its wording}`, for a report."""


def item_labels(frame: pd.DataFrame, item: str) -> dict[str, dict[str, str]]:
    """As `attrs`: from `PARAM` beside `PARAMCD`, or from `QSTEST` beside `QSTESTCD`. An item with two gets neither."""
    if not re.fullmatch(r"(PARAM|\w\wTEST)CD", item, re.IGNORECASE) or list(frame.columns).count(item[:-2]) != 1:
        return {}
    pairs = frame[[item, item[:-2]]].drop_duplicates().apply(lambda column: as_text(column).str.strip())
    pairs = pairs[(pairs != "").all(axis=1)].drop_duplicates().drop_duplicates(item, keep=False)
    return {ITEM_LABELS: dict(pairs.to_numpy().tolist())}


def refuse_derived_rows(frame: pd.DataFrame) -> None:
    """Refuse rows that are imputed (`DTYPE`) or flagged neither for analysis (`ANL01FL`) nor as baseline (`ABLFL`)."""
    causes = []
    filters = []
    names = [name for name in frame.columns if re.fullmatch(r"DTYPE|ANL\d\dFL|ABLFL", str(name), re.IGNORECASE)]
    texts = {name: as_text(frame.loc[:, [name]].iloc[:, 0]).str.strip() for name in names}
    is_adam = any(str(name).upper() in ("AVAL", "PARAMCD", "AVISIT", "USUBJID") for name in frame.columns)
    for name in [name for name in names if name == "DTYPE" or (is_adam and name.upper() == "DTYPE")]:
        if len(derived := texts[name][texts[name] != ""]):
            causes.append(f"{counted(len(derived), 'row')} imputed or derived ({name} is {listed(derived.unique())})")
            filters.append(
                f"data[{name!r}].isna()"
                if frame[name].isna().sum() + len(derived) == len(frame)
                else f"(data[{name!r}].fillna('').str.strip() == '')"
            )
    flags = sorted(name for name in names if name.upper().startswith("ANL"))
    baseline = [name for name in names if name.upper() == "ABLFL"]
    unflagged = {flag: (pd.DataFrame(texts)[[flag, *baseline]] != "Y").all(axis=1).sum() for flag in flags}
    # An analysis uses one flag, so rows filtered on any of them pass.
    if flags and all(unflagged.values()):
        either = [flags[0], *baseline]
        causes.append(f"{counted(int(unflagged[flags[0]]), 'row')} not flagged for analysis in {' or '.join(either)}")
        tests = " | ".join(f"(data[{name!r}] == 'Y')" for name in either)
        filters.append(f"({tests})" if baseline else tests)
    if causes:
        raise LongirtError(
            f"The table has {' and '.join(causes)}. The models need observed answers only, and handle missed visits "
            f"themselves. To use every row regardless, drop those columns. Otherwise filter first: "
            f"data = data[{' & '.join(filters)}]"
        )
