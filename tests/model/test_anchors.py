from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest

import longirt
from longirt.model.anchors import read_anchors
from longirt.model.build import checked_design
from longirt.model.options import Options
from tests.simulated import CUTS, FORMULA, MODELS, SLOPES, fitted, trial

ITEMS = ["q1", "q2", "q3", "q4", "q5"]
A = np.array(SLOPES)
B = CUTS / A[:, None]
SAVED = Path(__file__).parents[1] / "results/saved/0.2.0"


def table(slope, stem, values, **more):
    cuts = {stem.format(number + 1): column for number, column in enumerate(values.T)}
    return pd.DataFrame({slope: A, **cuts, **more}, ITEMS)


BANK = table("a", "b{}", B)
BINARY = trial().assign(**{item: 1 * (trial()[item] > 1) for item in ITEMS})


def read(anchors, data=None, formula=FORMULA, **options):
    design = checked_design(formula, trial() if data is None else data, Options(anchors=anchors, **options))
    found = read_anchors(anchors, design.recipe.coding, design.used)
    return np.array([np.r_[anchor] for anchor in found.values()])


def as_printed(frame):
    return frame.map(lambda value: repr(value).replace("-", "\N{MINUS SIGN}"))


GRADED = {
    "columns in any order": BANK[["b3", "b1", "a", "b2"]].iloc[::-1],
    "PROMIS": table("a", "CB{}", B, NCAT=4, item_model="GR", CB4=np.nan).rename_axis("itemID").reset_index(),
    "in print": as_printed(table("Slope", "Threshold {}", B)).assign(Stem="I felt sad").reset_index(names="Item ID"),
    "with symbols": table("Discrimination (a)", "Threshold (b{})", B, se_a=0.1, b1_se=0.2),
    "mirt": table("a1", "d{}", -CUTS),
    "mirt from a file": table("a1", "d{}", -CUTS).reset_index(names="Unnamed: 0"),
    "mirt by item": table("a1", "d{}", -CUTS).to_dict("index"),
    "ltm": table("Dscrmn", "Extrmt{}", B).iloc[:, [1, 2, 3, 0]],
    "catR": table("alphaj", "betaj{}", B),
    "rpf": table("a", "c{}", -CUTS),
    "both forms": BANK.join(table("a", "c{}", -CUTS.round(2)).drop(columns="a")),
    "normal metric": BANK.assign(a=A / 1.702, D=1.702),
    "tau": table("discrimination", "tau{}", CUTS),
    "longirt's cuts": pd.DataFrame(np.c_[A, CUTS], ITEMS, ["discrimination", "0|1", "1|2", "2|3"]),
    "pairs": {item: (a, b) for item, a, b in zip(ITEMS, A, B, strict=True)},
    "lists by name": {item: {"thresholds": b, "slope": a} for item, a, b in zip(ITEMS, A, B, strict=True)},
    "a larger bank": pd.concat([BANK, pd.DataFrame({"a": [0.0], "b1": [1.0]}, ["q9"])]),
    "polars": polars.from_pandas(BANK.reset_index(names="item")),
}


@pytest.mark.parametrize("anchors", GRADED.values(), ids=GRADED)
def test_each_form_gives_the_same_items(anchors):
    np.testing.assert_allclose(read(anchors), np.c_[A, B])


@pytest.mark.parametrize(
    "columns",
    [
        {"a1": A, "d": -CUTS[:, 0], "g": 0, "u": 1},
        {"a": A, "b": B[:, 0], "c": 0, "d": 1},
        {"a": A, "c": -CUTS[:, 0], "b": B[:, 0]},
        {"Gussng": 0, "Dffclt": B[:, 0], "Dscrmn": A},
        {"Difficulty": B[:, 0], "Discrimination": A},
    ],
    ids=" ".join,
)
def test_binary_items(columns):
    np.testing.assert_allclose(read(pd.DataFrame(columns, ITEMS), BINARY), np.c_[A, B[:, 0]])


REFUSED = {
    "'0', which is no parameter": BANK.set_axis(range(4), axis=1),
    "'ak0'": table("a1", "d{}", -CUTS, ak0=0, d0=0),
    "'a2'": table("a1", "d{}", -CUTS, a2=0.4),
    "'deltaj1'": table("alphaj", "deltaj{}", B),
    "'GPC' in 'item_model'": BANK.assign(item_model="GPC"),
    "guessing parameter": BANK.assign(g=0.2),
    "b and c, and they are not": BANK.assign(c=0.2),
    "a threshold is a \\* b": table("discrimination", "threshold_{}", CUTS),
    "numbered 1, 2, 4": BANK.rename(columns={"b3": "b4"}),
    "NCAT 3": BANK.assign(NCAT=3),
    "out of order": table("a", "b{}", -CUTS),
    "2 thresholds, but it has 4": BANK.drop(columns="b3"),
    "one slope": BANK.drop(columns="a"),
    "plain number": BANK.assign(a="1.2 (0.1)"),
    "Is 'Q3' meant for 'q3'": BANK.rename(index={"q3": "Q3"}),
    "no item has, 'q9'": BANK.head(2).rename(index={"q2": "q9"}),
    "none of the items": BANK.reset_index(drop=True),
    "more than once": BANK.rename(index={"q2": "q1"}),
    "which number is which": {"q1": [1.2, -1, 0, 1]},
    "does not name": BANK.to_numpy(),
}


@pytest.mark.parametrize(("message", "anchors"), REFUSED.items(), ids=REFUSED)
def test_what_is_not_recognised_is_refused(message, anchors):
    with pytest.raises(longirt.LongirtError, match=message):
        read(anchors)


def test_an_item_coded_against_its_slope():
    turned = trial().assign(q1=3 - trial()["q1"])
    for bank in (BANK, BANK.head(2), BANK.head(1)):
        with pytest.raises(longirt.LongirtError, match=r"'q1' run against.*reverse=\['q1'\]"):
            read(bank, turned)
    for data, reverse in ((turned, []), (trial(), ["q1"])):
        with pytest.raises(longirt.LongirtError, match="'q1' run against"):
            read(BANK, data, reverse=reverse)
    falling = BANK.copy()
    falling.loc["q1"] = [-A[0], *B[0, ::-1]]
    with pytest.raises(longirt.LongirtError, match="'q1' run against"):
        read(falling)
    np.testing.assert_allclose(read(falling, turned), falling)
    np.testing.assert_allclose(read(BANK, turned, reverse=["q1"]), BANK)
    np.testing.assert_allclose(read(BANK.tail(3), turned), BANK.tail(3))


def test_a_summary_gives_back_its_own_thresholds(tmp_path):
    summary = fitted().summary()
    summary.rename_axis("parameter").to_csv(tmp_path / "summary.csv")
    slopes = fitted().summary("discrimination")["estimate"].to_numpy()
    expected = np.c_[slopes, fitted().summary("threshold")["estimate"].unstack() / slopes[:, None]]
    for anchors in (summary, summary.iloc[::-1], summary["estimate"], longirt.read(tmp_path / "summary.csv")):
        np.testing.assert_allclose(read(anchors), expected)


def test_a_fit_as_anchors_keeps_its_scale_and_saves(tmp_path):
    """With the items held at their maximum, the other parameters' maximum is where it was."""
    first = fitted()
    second = longirt.fit(FORMULA, trial(), anchors=first, method="ml")
    assert second.loglik == pytest.approx(first.loglik, abs=0.01)
    np.testing.assert_allclose(second.traits()["estimate"], first.traits()["estimate"], atol=0.05)
    for data in (False, True):
        second.save(tmp_path / "fit.nc", data=data)
        again = longirt.load(tmp_path / "fit.nc")
        np.testing.assert_array_equal(read(again.options.anchors), read(first))
    np.testing.assert_allclose(read(again), read(first))


def test_a_fit_anchors_the_items_that_two_forms_share():
    new_form = trial().rename(columns={"q2": "x2", "q3": "x3"})
    np.testing.assert_array_equal(read(fitted(), new_form, "q1 + x2 + x3 + q4 + q5 ~ week"), read(fitted())[[0, 3, 4]])
    with pytest.raises(longirt.LongirtError, match="Is 'q2' meant for 'Q2'"):
        read(fitted(), trial().rename(columns={"q2": "Q2"}), "q1 + Q2 + q3 ~ week")
    with pytest.raises(longirt.LongirtError, match="other way round"):
        read(fitted(), reverse=True)
    with pytest.warns(longirt.LongirtWarning, match="NOT CONVERGED"):
        read(replace(fitted(), estimate=replace(fitted().estimate, converged=False)))


@pytest.mark.parametrize("name", [name for name in MODELS if name != "graded"])
def test_other_models_are_no_anchors(name):
    fit = longirt.load(SAVED / f"{name}.nc")
    for anchors in (fit, fit.summary())[: 1 if name == "partial-credit" else 2]:
        with pytest.raises(longirt.LongirtError, match=r"anchors= (takes a fit of the graded|is a summary)"):
            read(anchors)


@pytest.mark.parametrize(("name", "count"), [("anchor_table", 5), ("anchor_dict", 2)])
def test_anchors_that_an_earlier_release_read_by_position_serve_for_a_refit(name, count):
    np.testing.assert_allclose(read(longirt.load(SAVED / f"{name}.nc").options.anchors), np.c_[A, B + 1][:count])


def test_fit_refuses_anchors_that_it_would_misuse():
    with pytest.raises(longirt.LongirtError, match="'q1' run against"):
        longirt.fit(FORMULA, trial().assign(q1=3 - trial()["q1"]), anchors=BANK, method="ml")
    with pytest.raises(longirt.LongirtError, match="cannot hold anchors"):
        longirt.fit(FORMULA, trial(), anchors=BANK, priors="paper")
