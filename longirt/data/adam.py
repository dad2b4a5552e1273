"""Rows of a CDISC ADaM table that are not observed answers."""

import re

import pandas as pd

from longirt.errors import LongirtError
from longirt.wording import counted, listed


def refuse_derived_rows(frame: pd.DataFrame) -> None:
    """Refuse rows that are imputed (`DTYPE`) or not flagged for analysis (`ANL01FL`), and show the filter."""
    causes, filters = [], []
    names = [name for name in frame.columns if re.fullmatch(r"DTYPE|ANL\d\dFL", str(name), re.IGNORECASE)]
    texts = {name: frame.loc[:, [name]].iloc[:, 0].astype("str").fillna("").str.strip() for name in names}
    is_adam = any(str(name).upper() in ("AVAL", "PARAMCD", "AVISIT", "USUBJID") for name in frame.columns)
    for name in [name for name in names if name == "DTYPE" or (is_adam and name.upper() == "DTYPE")]:
        if len(derived := texts[name][texts[name] != ""]):
            causes.append(f"{counted(len(derived), 'row')} imputed or derived ({name} is {listed(derived.unique())})")
            filters.append(
                f"data[{name!r}].isna()"
                if frame[name].isna().sum() + len(derived) == len(frame)
                else f"(data[{name!r}].fillna('').str.strip() == '')"
            )
    flags = sorted(name for name in names if name.upper() != "DTYPE")
    # An analysis uses one flag, so rows filtered on any of them pass.
    if flags and not any((texts[name] == "Y").all() for name in flags):
        causes.append(f"{counted(int((texts[flags[0]] != 'Y').sum()), 'row')} not flagged for analysis in {flags[0]}")
        filters.append(f"(data[{flags[0]!r}] == 'Y')")
    if causes:
        raise LongirtError(
            f"The table has {' and '.join(causes)}. The models need observed answers only, and handle missed visits "
            f"themselves. To use every row regardless, drop those columns. Otherwise filter first: "
            f"data = data[{' & '.join(filters)}]"
        )
