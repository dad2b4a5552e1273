"""Each item's options from most to least understanding, with the sample's uncertainty."""

import numpy as np
import pandas as pd

from longirt.arguments import require_choice
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import CONFIDENCE, interval, tails
from longirt.results.options.option_slopes import Ranked, ranked_items

SURE = 0.975
# For each rule: its column, and the least values that earn ">=" and ">". Not every console can print "≥".
_RULES = {"probability": ("p_outranks_next", (0.8, SURE)), "hedges": ("hedges_g", (0.5, 1.3))}
_SIGNS = np.array(["=", ">=", ">"])


def rank_options(
    fit: Fitted, *, by: str = "option", rule: str = "probability", confidence: float = CONFIDENCE
) -> pd.DataFrame:
    """Rank each item's options by how fast their odds rise with the trait.

    Args:
        by: `"option"` gives a row for each option that somebody chose: its `count` and `share`; its centred slope as
            `estimate`, `se`, `lower` and `upper`; its `rank`; `p_outranks_next` and `hedges_g` against the next
            option; all options that it `outranks` with probability 0.975; its `credit` in `option_scores`; and the
            item's `ranking`. `"item"` gives a row per item, with the `ranking` and the `top` option.
        rule: What the signs in a ranking such as `E > B >= F = D` mean. Each sign compares two neighbours. Under
            `"probability"`, `>` needs a probability of 0.975 and `>=` one of 0.8, and `=` says that the data cannot
            tell. `"hedges"` cuts Hedges' g of the draws at 1.3 and 0.5, which controls no error rate.
        confidence: The level of the slopes' intervals. It changes no sign or flag.

    With a key, both tables have the `key`; `p_key_outranked`, the highest probability that some one option outranks
    it; and `key_flagged`, where that reaches 0.975 or an option with at least ten answers ranks above the key.
    """
    require_choice("by", by, ("option", "item"))
    require_choice("rule", rule, _RULES)
    tails(confidence)
    options = ranking_table(fit, ranked_items(fit), rule, confidence)
    if by == "option":
        return options
    tops = options[options["rank"] == 1].rename(columns={"option": "top"})
    return tops.filter(["item", "ranking", "top", "key", "p_key_outranked", "key_flagged"]).reset_index(drop=True)


def ranking_table(
    fit: Fitted, items: dict[str, Ranked], rule: str = "probability", confidence: float = CONFIDENCE
) -> pd.DataFrame:
    coding = fit.outcome.item_coding()
    tables = []
    for number, (name, ranked) in enumerate(items.items()):
        # Differences within a draw: a rare option's noise moves all centred slopes together, and cancels here.
        beats = np.array([(column[:, None] > ranked.draws).mean(0) for column in ranked.draws.T])
        table = _option_rows(fit, name, ranked, beats, confidence)
        table["ranking"] = _line(table, rule)
        if coding.key is not None:
            table = table.assign(key=coding.labels[number][coding.key[number]], **_key_verdict(ranked, beats))
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _option_rows(fit: Fitted, name: str, ranked: Ranked, beats: np.ndarray, confidence: float) -> pd.DataFrame:
    """`beats` [option, option] is the probability that the first has the higher slope."""
    return pd.DataFrame(
        {
            "item": name,
            "option": ranked.labels,
            "count": ranked.counts,
            "share": ranked.counts / ranked.counts.sum(),
            **interval(fit.estimate, ranked.draws, ranked.slopes, confidence=confidence).columns(),
            "rank": np.arange(1, len(beats) + 1),
            "p_outranks_next": np.append(np.diagonal(beats, 1), np.nan),
            "hedges_g": np.append(_hedges_g(ranked.draws), np.nan),
            "outranks": [", ".join(np.array(ranked.labels)[row >= SURE]) for row in beats],
            "credit": ranked.credits(),
        }
    )


def _key_verdict(ranked: Ranked, beats: np.ndarray) -> dict[str, float | bool]:
    if not ranked.is_key.any():  # nobody chose it
        return {"p_key_outranked": np.nan, "key_flagged": True}
    place = ranked.is_key.argmax()
    outranked = beats[:, place].max()
    return {"p_key_outranked": outranked, "key_flagged": bool(outranked >= SURE or ranked.is_measured[:place].any())}


def _hedges_g(draws: np.ndarray) -> np.ndarray:
    """Between neighbours, with the draws as two samples of equal size."""
    variance = draws.var(0, ddof=1)
    small_sample = 1 - 3 / (8 * len(draws) - 9)
    return -np.diff(draws.mean(0)) / np.sqrt((variance[:-1] + variance[1:]) / 2) * small_sample


def _line(rows: pd.DataFrame, rule: str) -> str:
    column, cuts = _RULES[rule]
    signs = _SIGNS[np.digitize(rows[column].iloc[:-1], cuts)]
    first, *rest = rows["option"]
    return " ".join([first, *(f"{sign} {label}" for sign, label in zip(signs, rest, strict=True))])
