"""One trait's part of the options. Any option may also be a dict by trait."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from longirt.data.answers import as_list
from longirt.errors import LongirtError
from longirt.model.options import Options
from longirt.model.testlets import named_testlets

_BY_ITEM = ("categories", "missing", "key", "item_effects", "discrimination_effects", "item_types", "guessing")
_BY_TRAIT = (*_BY_ITEM, "score", "reverse", "anchors")


def trait_options(options: Options, items: Mapping[str, tuple[str, ...]], trait: str) -> Options:
    """`items` has every trait's."""
    own = items[trait]
    everything = [item for members in items.values() for item in members]
    others = set(everything) - set(own)
    found: dict[str, Any] = {}
    for name in _BY_TRAIT:
        value = getattr(options, name)
        if isinstance(value, Mapping) and value and set(value) <= set(items):
            value = value.get(trait, getattr(Options, name))
        elif name == "anchors":
            value = _own_anchors(value, trait, others)
        elif isinstance(value, Mapping | pd.Series):
            value = {key: entry for key, entry in value.items() if key not in others} or None
        elif name == "reverse" and as_list(value):  # naming one trait's items settles no other trait's
            value = [item for item in as_list(value) if item not in others] or None
        elif name == "key" and value is not None and len(as_list(value)) == len(everything):
            value = [key for item, key in zip(everything, as_list(value), strict=True) if item in own]
        found[name] = value
    testlets = named_testlets(options.testlets)
    if across := [name for name, members in testlets.items() if others & set(members) and set(own) & set(members)]:
        raise LongirtError(f"The testlet {across[0]!r} has items of two traits. Keep each testlet within one.")
    found["testlets"] = {name: members for name, members in testlets.items() if not others & set(members)} or None
    return replace(options, **found)


def _own_anchors(anchors: Any, trait: str, others: set[str]) -> Any:
    """Without the other traits' rows. A fit of several traits gives the one of this name."""
    if subscales := getattr(anchors, "subscales", None):
        return subscales.get(trait)
    if isinstance(anchors, Mapping):
        return {item: entry for item, entry in anchors.items() if item not in others} or None
    if isinstance(anchors, pd.DataFrame):
        folded = {item.casefold() for item in others}
        cells = anchors.reset_index(allow_duplicates=True).map(lambda cell: str(cell).strip().casefold())
        kept = anchors[~cells.isin(folded).any(axis=1).to_numpy()]
        return kept if len(kept) else None
    if anchors is not None and hasattr(anchors, "as_anchors") and set(anchors.recipe.items) <= others:
        return None
    return anchors
