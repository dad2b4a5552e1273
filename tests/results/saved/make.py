"""Save a small fit of each kind to simulated data, beside the answers that the installed release gives from each file.

    python -m tests.results.saved.make FOLDER [NAME ...]

Name the folder for the release or the format. Never write a folder again: it stands for the files that users keep.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import longirt
from tests.model import test_item_types
from tests.results import test_diaries, test_habits, test_heterogeneity, test_subscales
from tests.results.saved.answers import answers
from tests.simulated import CUTS, FORMULA, SLOPES, TRUTH, options, trial

DRAWS = 40


def fits():
    """Each one's name, formula, table, options, and the arguments of a contrast."""
    last = {"variable": "arm", "at": {"week": 8}}
    for model in TRUTH:
        yield model, FORMULA, trial(model), options(model) | {"method": "ml"}, last
    data = trial()
    yield "nuts", FORMULA, data, {"arm": "arm", "randomized": True, "chains": 2}, last

    bank = np.column_stack([SLOPES, CUTS / np.c_[SLOPES] + 1])
    unnamed = pd.DataFrame(np.vstack([bank, bank[0]]), ["q1", "q2", "q3", "q4", "q5", "unused"])
    yield "anchor_table", FORMULA, data, {"method": "ml", "anchors": unnamed}, last
    pairs = {"q1": (bank[0, 0], bank[0, 1:]), "q2": {"first": bank[1, 1], "rest": bank[1, 2:], "slope": bank[1, 0]}}
    yield "anchor_dict", FORMULA, data, {"method": "ml", "anchors": pairs}, last

    score = {"model": "score", "method": "reml"}
    named = data.assign(id="P" + data["id"].astype(str), site="site " + (data["id"] % 7).astype(str))
    named = named.assign(age=20.0 + data["id"] * 37 % 50, q1=data["q1"].mask(data.index % 17 == 0))
    yield "score", FORMULA, data, score | {"arm": "arm"}, last
    yield "no_roles", "q1:q5 ~ week * arm + (1 | id)", data.assign(arm=data["arm"].astype(str)), score, last
    yield "one_visit", "q1:q5 ~ arm", data[data["week"] == 8], score, {"variable": "arm"}
    numeric = data.assign(arm=1 + data["id"] % 3)
    yield "numeric_arm", "q1:q5 ~ week * arm + (1 | id)", numeric, score | {"arm": "arm"}, last
    randomized = score | {"arm": "arm", "randomized": True}
    visits = data.assign(visit=data["week"].map({0: "Baseline", 4: "Week 4", 8: "Week 8"}))
    at_label = {"variable": "arm", "at": {"visit": "Week 8"}}
    yield "text_visits", "q1:q5 ~ visit * arm + (0 + visit | id)", visits, randomized, at_label
    two = data[data["week"] != 4].assign(visit=lambda rows: rows["week"].map({0: "pre", 8: "post"}))
    at_label = {"variable": "arm", "at": {"visit": "post"}}
    yield "unordered_visits", "q1:q5 ~ visit * arm + (1 | id)", two, score | {"arm": "arm"}, at_label
    late = data.assign(week=data["week"] + 4)
    yield "late_first_visit", "q1:q5 ~ C(week) * arm + (1 | id)", late, randomized, last
    sites = "q1:q5 ~ C(week) * arm + bs(age, df=4) + (1 | site/id)"
    yield "sites", sites, named, score | {"arm": "arm"}, last
    yield "sites_without_data", sites, named, score | {"arm": "arm"}, None

    # The tables of the features' own tests, so that opening these files compiles little.
    by_ml = {"method": "ml", "arm": "arm", "heterogeneity": False}
    uneven = by_ml | {"heterogeneity": True, "randomized": True}
    yield "heterogeneity", FORMULA, test_heterogeneity.uneven(), uneven, last | {"of": "items"}
    yield "habits", test_habits.WITH_HABITS, test_habits.trial(), by_ml, last
    steadiness = by_ml | {"visit_scale": "~ arm + (1 | id)"}
    yield "diary", test_diaries.ITEMS, test_diaries.diary(), steadiness, {"variable": "arm", "at": {"hour": 20}}
    yield "subscales", test_subscales.FORMULA, test_subscales.trial(), by_ml, {"variable": "arm", "at": {"week": 4}}
    survey = data.assign(weight=1.0 + data["id"] % 3, school=data["id"] % 20)
    yield "weights", FORMULA, survey, by_ml | {"weights": "weight", "cluster": "school"}, last
    yield "item_types", test_item_types.FORMULA, test_item_types.trial(), by_ml | test_item_types.OPTIONS, last


def main(folder, *names):
    warnings.simplefilter("ignore", longirt.LongirtWarning)  # so few draws do not converge
    folder = Path(__file__).with_name(folder)
    folder.mkdir()
    for name, formula, data, keywords, contrast in fits():
        if names and name not in names:
            continue
        path = folder / f"{name}.nc"
        longirt.fit(formula, data, draws=DRAWS, progress=False, **keywords).save(path, data=contrast is not None)
        asked = {"contrast": contrast, "new": None if contrast else data.tail(6).to_dict("list")}
        path.with_suffix(".json").write_text(json.dumps({"asked": asked, **answers(longirt.load(path), **asked)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
