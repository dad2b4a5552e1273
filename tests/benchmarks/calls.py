"""Seconds for the first call of every public function and command, on simulated studies of several sizes.

python tests/benchmarks/calls.py [SIZE ...] [--only NAME ...] [--plain]

Each size runs in a new process, so compilation counts. Fits are by maximum likelihood unless the row says otherwise.
"""

import argparse
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cached_property
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

import longirt
from longirt import online

SIZES = {"small": (200, 5, 9), "medium": (2_000, 10, 20), "large": (20_000, 10, 20)}  # persons, visits, items
TERMS = "week * arm + age + (1 + week | id)"
PLOTS = ["trajectories", "persons", "item_trends", "curves", "information", "scores", "compare_with_scores", "checks"]


class Study:
    """A trial with text ids, a continuous covariate and dropout, and one-visit tests of as many persons."""

    def __init__(self, size, folder, plain=False):
        self.options = {"arm": "arm", "method": "ml", "progress": False} | ({"heterogeneity": False} if plain else {})
        self.flags = ["--arm", "arm", "--method", "ml", *["--no-heterogeneity"] * plain]
        self.persons, visits, self.n_items = SIZES[size]
        self.weeks, self.folder, self.items = 2 * np.arange(visits), Path(folder), f"q1:q{self.n_items}"
        self.formula, self.last = f"{self.items} ~ {TERMS}", {"week": [int(self.weeks[-1])]}
        self.csv, self.saved = self.folder / "trial.csv", self.folder / "fit.nc"

    @cached_property
    def data(self):
        frame, rng = longirt.schedule(self.persons, self.weeks), np.random.default_rng(5)
        frame = frame.assign(
            age=rng.uniform(20, 80, self.persons).repeat(len(self.weeks)), id=frame["id"].map("P{}".format)
        )
        truth = {
            "coef": {"week": -0.03, "week:arm[T.drug]": -0.02, "age": 0.01},
            "person_sd": [0.8, 0.04],
            "visit_sd": 0.5,
        }
        items = {
            "discrimination": rng.uniform(1, 2.5, self.n_items),
            "threshold": rng.normal(0.5, 0.7, (self.n_items, 1)) + np.array([-2, 0, 2]),
        }
        return longirt.simulate(self.formula, frame, **truth, **items, dropout=0.2, dropout_odds=2, seed=5)

    @cached_property
    def long(self):
        return self.data.melt(["id", "arm", "age", "week"], var_name="item").dropna()

    @cached_property
    def wide(self):
        table = self.data.pivot(index=["id", "arm", "age"], columns="week")
        return table.set_axis([f"{item}_t{week}" for item, week in table.columns], axis=1).reset_index()

    @cached_property
    def file(self):
        self.data.to_csv(self.csv, index=False)
        return self.csv

    def fitted(self, formula=None, **options):
        return longirt.fit(formula or self.formula, self.data, **self.options | options)

    @cached_property
    def fit(self):
        return self.fitted()

    @cached_property
    def score_fit(self):
        return self.fitted(model="score", method="reml")

    @cached_property
    def smaller_fit(self):
        return self.fitted(discrimination="equal")

    def test(self, model, **truth):
        formula = f"{self.items} ~ 1"
        data = longirt.simulate(formula, longirt.schedule(self.persons, [0]), model=model, seed=5, **truth)
        return longirt.fit(formula, data, model=model, method="ml")

    @cached_property
    def irem(self):
        return self.test("irem", difficulty=np.linspace(-1.5, 1.5, self.n_items)[:, None] + [-1, 0, 1], item_scale=0.7)

    @cached_property
    def nominal(self):
        return self.test("nominal", option_slope=[-1, -0.3, 0.2, 1.1], option_intercept=[-0.5, 0, 0, 0.5])

    def command(self, *arguments):
        subprocess.run([sys.executable, "-m", "longirt", *map(str, arguments)], check=True, capture_output=True)


def plot_all(fit):
    for name in PLOTS:
        np.ravel(getattr(fit.plot, name)())[0].figure.savefig(io.BytesIO())


# name: what must exist beforehand, and the call
CALLS = {
    "simulate": ((), lambda s: s.data),
    "read": (("file",), lambda s: longirt.read(s.file)),
    "from_long": (
        ("long",),
        lambda s: longirt.from_long(s.long, person="id", visit="week", item="item", response="value"),
    ),
    "from_wide": (("wide",), lambda s: longirt.from_wide(s.wide, person="id", pattern="{item}_t{visit}")),
    "describe": (("data",), lambda s: longirt.describe(s.formula, s.data, arm="arm")),
    "build": (("data",), lambda s: longirt.build(s.formula, s.data)),
    "fit": (("data",), lambda s: s.fit),
    "fit, scores": (("data",), lambda s: s.score_fit),
    "summary and print": (("fit",), lambda s: (s.fit.summary(), repr(s.fit), s.fit._repr_html_())),
    "to_datatree": (("fit",), lambda s: s.fit.to_datatree()),
    "save": (("fit",), lambda s: s.fit.save(s.saved)),
    "load": ((), lambda s: longirt.load(s.saved)),
    "traits": (("fit",), lambda s: s.fit.traits()),
    "traits, 10 new persons": (("fit",), lambda s: s.fit.traits(s.data.head(10 * len(s.weeks)))),
    "person_effects": (("fit",), lambda s: s.fit.person_effects()),
    "change": (("fit",), lambda s: s.fit.change(of="total")),
    "contrast": (("fit",), lambda s: s.fit.contrast("arm")),
    "contrast of items": (("fit",), lambda s: s.fit.contrast("arm", of="items")),
    "contrast of responders": (("fit",), lambda s: s.fit.contrast("arm", s.last, fall=0.5)),
    "predict": (("fit",), lambda s: s.fit.predict()),
    "predict, population": (("fit",), lambda s: s.fit.predict(level="population")),
    "compare_with_scores": (("fit",), lambda s: s.fit.compare_with_scores("arm", s.last)),
    "item_trends": (("fit",), lambda s: s.fit.item_trends()),
    "information and score_table": (("fit",), lambda s: (s.fit.information(), s.fit.score_table())),
    "reliability": (("fit",), lambda s: s.fit.reliability()),
    "check": (("fit",), lambda s: s.fit.check()),
    "invariance": (("fit",), lambda s: s.fit.invariance("week", refit=False)),
    "dropout": (("fit",), lambda s: s.fit.dropout()),
    "tipping_point": (("fit",), lambda s: s.fit.tipping_point()),
    "report": (("fit",), lambda s: s.fit.report(s.folder / "report.html")),
    "plots, after the report": (("fit",), lambda s: plot_all(s.fit)),
    "compare, likelihoods": (("fit", "smaller_fit"), lambda s: longirt.compare(s.fit, s.smaller_fit)),
    "compare, items with scores": (("fit", "score_fit"), lambda s: longirt.compare(s.fit, s.score_fit)),
    "power, 10 trials of 200": (
        ("fit",),
        lambda s: longirt.power(s.fit, effect=-2, persons=200, replications=10, progress=False),
    ),
    "online.simulate, 500 tests": (("fit",), lambda s: online.simulate(s.fit, se=0.3)),
    "fit, IREM at one visit": ((), lambda s: s.irem),
    "erratic": (("irem",), lambda s: s.irem.erratic()),
    "scale_test, 19 replicates": (("irem",), lambda s: s.irem.scale_test(19, progress=False)),
    "fit, nominal at one visit": ((), lambda s: s.nominal),
    "rank_options and compare_rankings": (
        ("nominal",),
        lambda s: (s.nominal.rank_options(), s.nominal.compare_rankings(s.nominal)),
    ),
    "option_scores": (("nominal",), lambda s: s.nominal.option_scores()),
    "longirt --help": ((), lambda s: s.command("--help")),
    "longirt describe": (("file",), lambda s: s.command("describe", s.file, "-f", s.formula)),
    "longirt fit, with its report": (
        ("file",),
        lambda s: s.command("fit", s.file, "-f", s.formula, *s.flags, "-o", s.folder / "fit"),
    ),
    "longirt score": (("file",), lambda s: s.command("score", s.saved, s.file, "-o", s.folder / "traits.csv")),
    "longirt demo, without a report": (
        (),
        lambda s: s.command("demo", "--persons", s.persons, "--method", "ml", "--no-report", "-o", s.folder / "demo"),
    ),
}


def measure(size, names, plain):
    matplotlib.use("agg")
    warnings.simplefilter("ignore", longirt.LongirtWarning)
    with tempfile.TemporaryDirectory() as folder:
        study = Study(size, folder, plain)
        for name in names:
            needs, call = CALLS[name]
            for need in needs:
                getattr(study, need)
            start = time.perf_counter()
            call(study)
            print(json.dumps([name, time.perf_counter() - start]), flush=True)
    print(json.dumps(["peak memory of all, GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]))


if __name__ == "__main__":
    os.environ["LONGIRT_CACHE"] = "off"  # compilation counts, however often this is run
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("size", nargs="*", default=list(SIZES), help=f"any of {', '.join(SIZES)}")
    parser.add_argument("--only", nargs="+", default=list(CALLS), metavar="NAME")
    parser.add_argument("--plain", action="store_true", help="fit with heterogeneity=False")
    parser.add_argument("--here", action="store_true", help="measure one size in this process, and print JSON lines")
    arguments = parser.parse_args()
    if arguments.here:
        measure(arguments.size[0], arguments.only, arguments.plain)
    else:
        seconds = {}
        for size in arguments.size:
            options = [*["--plain"] * arguments.plain, "--only", *arguments.only]
            lines = subprocess.check_output([sys.executable, __file__, size, "--here", *options])
            seconds[size] = dict(map(json.loads, lines.splitlines()))
        print(pd.DataFrame(seconds).round(2).to_string())
