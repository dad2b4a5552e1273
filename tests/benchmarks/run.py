"""longirt beside its peers, as whole processes, one after the other. Run nothing else meanwhile.

    python tests/benchmarks/run.py [WORK ...] [--seed 3] [--rscript PATH] [--release FOLDER]

It needs ../shared for the simulated workloads, the public data and the peers' scripts, and R with mirt, lme4, ordinal
and jsonlite for the rows that compare with those. With `--release`, each fit is also run on the source of an earlier
release in that folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[2] / "shared"
TRIAL, REGISTRY = (f"q1:q{items} ~ time * arm + (1 + time | id)" for items in (9, 20))
HABITS = f"{TRIAL} + (1 | id:item)"
OPEN_PLAY = "promis_1:promis_8 ~ wave + (1 + wave | id)"
TWO_CHAINS = {"chains": 2, "draws": 1000}
STATSMODELS = """import sys, pandas, statsmodels.formula.api as smf
data = pandas.read_csv(sys.argv[1])
data["score"] = data.filter(regex="^q").mean(axis=1)
smf.mixedlm("score ~ time", data, groups="id", re_formula="~time").fit()
print("{}")"""
SMALL = {
    "lsat": ("item1:item5 ~ 1", {}, "mirt::mirt(d[-(1:2)], 1, SE = TRUE, verbose = FALSE)"),
    "sleepstudy": (
        "Reaction ~ Days + (Days | Subject)",
        {"model": "score"},
        "lme4::lmer(Reaction ~ Days + (Days | Subject), d, REML = FALSE)",
    ),
    "nimh_schizophrenia": (
        "imps79o ~ TxDrug * SqrtWeek + (1 | id)",
        {},
        "ordinal::clmm(ordered(imps79o) ~ TxDrug * SqrtWeek + (1 | id), transform(d, id = factor(id)), nAGQ = 10)",
    ),
}


def timed(label, *command, cache_folder="off", source=HERE.parents[1]):
    """Run a process that prints JSON, and print a row for it."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"LONGIRT_CACHE": cache_folder, "PYTHONPATH": str(source)}
    start = time.time()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    )
    output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{label} failed: {command}")
    record = json.loads(output.splitlines()[-1])
    record["seconds"] = record.get("finished", time.time()) - start
    for name, run in ((label, record), ("  refit", record.get("refit"))):
        if run:
            run["rate"] = (run.get("min_ess") or 0) / run["seconds"]
            ess = f"ESS {run['min_ess']:5.0f}, {run['rate']:6.1f} a second" if run["rate"] else ""
            state = "" if run.get("converged", True) else "not converged"
            print(f"{name:42} {run['seconds']:7.2f} s {usage.ru_maxrss / 1e6:5.2f} GB  {ess} {state}", flush=True)
    return record


def ratio(label, value):
    print(f"    => {label}: {value:.2f}", flush=True)


class Benchmark:
    def __init__(self, folder, seed, rscript, release):
        self.release = release
        self.folder, self.seed, self.rscript = Path(folder), seed, rscript
        self.workload, self.trial_fit = cache(self._workload), cache(self._trial_fit)

    def _workload(self, name, shift=0, persons=None):
        path, size = self.folder / f"{name}-{shift}-{persons}.csv", ["--persons", str(persons)] if persons else []
        command = [sys.executable, SHARED / "workloads.py", name, path, "--seed", str(self.seed + shift), *size]
        subprocess.run(command, check=True)
        return path

    def ours(self, label, formula, options, *paths, twice=False):
        """With an empty cache. A second path is refitted, and `twice` adds a second process on the same cache."""
        job = sys.executable, HERE / "job.py", formula, json.dumps(options)
        with tempfile.TemporaryDirectory(dir=self.folder) as cache_folder:
            record = timed(f"longirt {label}", *job, *paths, cache_folder=cache_folder)
            if twice:
                record["second"] = timed("  second process", *job, paths[0], cache_folder=cache_folder)
        if self.release:
            earlier = timed("  the earlier release", *job, *paths, source=self.release)
            ratio("time over the earlier release's", record["seconds"] / earlier["seconds"])
        return record

    def plain(self, model, name):
        return timed(
            f"plain NumPyro {name}", sys.executable, SHARED / "peers/plain_numpyro.py", model, self.workload(name)
        )

    def r_peer(self, peer, name):
        return timed(f"R {peer} {name}", self.rscript, SHARED / "peers/peers.R", peer, self.workload(name))

    def _trial_fit(self, method):
        return self.ours(
            f"trial {method}, defaults", TRIAL, {"method": method}, self.workload("trial"), self.workload("trial", 1)
        )

    def against_plain(self, name, formula):
        plain = self.plain(name, name)
        paths = self.workload(name), self.workload(name, 1)
        ours = self.ours(f"{name} 2 x 1,000", formula, TWO_CHAINS, *paths, twice=True)
        ratio("ESS a second over plain NumPyro's, empty cache", ours["rate"] / plain["rate"])
        ratio("the same in a second process", ours["second"]["rate"] / plain["rate"])
        ratio("the same on a refit", ours["refit"]["rate"] / plain["rate"])
        return plain

    def trial(self):
        plain = self.against_plain("trial", TRIAL)
        for method in ("nuts", "ml"):
            ratio("plain NumPyro's time over ours", plain["seconds"] / self.trial_fit(method)["seconds"])

    def rerun(self):
        for method in ("ml", "nuts"):
            paths = self.workload("trial"), self.workload("trial", 1)
            options = {"method": method, "arm": "arm", "contrast": "arm"}
            ours = self.ours(f"trial {method} and a contrast", TRIAL, options, *paths, twice=True)
            ratio("a second process's time over the first's", ours["second"]["seconds"] / ours["seconds"])
            ratio("a refit's", ours["refit"]["seconds"] / ours["seconds"])

    def heterogeneity(self):
        for method in ("nuts", "ml"):
            paths, options = (self.workload("trial"), self.workload("trial", 1)), {"method": method, "arm": "arm"}
            ours, plain = self.ours(f"trial {method}, arm=", TRIAL, options, *paths), self.trial_fit(method)
            ratio("time over the plain model's, first run", ours["seconds"] / plain["seconds"])
            ratio("the same on a refit", ours["refit"]["seconds"] / plain["refit"]["seconds"])

    def habits(self):
        self.against_plain("habits", HABITS)
        ours = self.ours("habits ml", HABITS, {"method": "ml"}, self.workload("habits"), self.workload("habits", 1))
        plain = self.trial_fit("ml")
        ratio("time over the plain trial's", ours["seconds"] / plain["seconds"])
        ratio("the same on a refit", ours["refit"]["seconds"] / plain["refit"]["seconds"])

    def diary(self):
        self.against_plain("diary", "q1:q5 ~ time * arm + (1 | id) + ar1(time | id)")

    def subscales(self):
        trial = self.trial_fit("nuts")
        formula = "a(q1:q7) + b(q8:q14) + c(q15:q21) ~ time * arm + (1 + time | id)"
        ours = self.ours("subscales nuts", formula, {}, self.workload("subscales"))
        cost = trial["rate"] * trial["responses"] / (ours["rate"] * ours["responses"])
        ratio("cost of an effective draw per response, over trial's", cost)

    def others(self):
        cases = {
            "ndss": ("q1:q10 ~ time + (1 + time | id)", {"model": "liu-hedeker"}, self.workload("ndss")),
            "Open Play": (OPEN_PLAY, {}, SHARED / "data/openplay_promis.csv"),
        }
        for method in ("nuts", "ml"):
            trial = self.trial_fit(method)
            for name, (formula, options, path) in cases.items():
                ours = self.ours(f"{name} {method}", formula, options | {"method": method}, path)
                ratio(
                    "cost per response over trial's",
                    ours["seconds"] / ours["responses"] * trial["responses"] / trial["seconds"],
                )

    def irem(self):
        self._one_visit_irem("irem", 30)

    def pisa(self):
        self._one_visit_irem("pisa", 10)

    def _one_visit_irem(self, name, items):
        plain, options = self.plain("irem", name), {"model": "irem", "priors": "paper"}
        ours = self.ours(f"{name}, defaults", f"q1:q{items} ~ 1", options, self.workload(name))
        ratio("ESS a second over plain NumPyro's", ours["rate"] / plain["rate"])

    def repeated_irem(self):
        self.ours(
            "Open Play irem ml", OPEN_PLAY, {"model": "irem", "method": "ml"}, SHARED / "data/openplay_promis.csv"
        )

    def nominal(self):
        mirt = self.r_peer("nominal", "nominal")
        for method in ("ml", "nuts"):
            ours = self.ours(
                f"nominal {method}", "q1:q47 ~ 1", {"model": "nominal", "method": method}, self.workload("nominal")
            )
            ratio("mirt's time over ours", mirt["seconds"] / ours["seconds"])

    def registry(self):
        tenth, whole = (
            self.ours(
                f"registry ml, {persons:,} persons", REGISTRY, {"method": "ml"}, self.workload("registry", 0, persons)
            )
            for persons in (2000, 20_000)
        )
        ratio("time over a tenth of the persons'", whole["seconds"] / tenth["seconds"])

    def registry_nuts(self):
        self.ours("registry nuts", REGISTRY, {}, self.workload("registry"))

    def scores(self):
        path, options = self.workload("registry"), {"model": "score", "score": "mean", "method": "reml"}
        ours = self.ours(
            "registry scores", "q1:q20 ~ time + (1 + time | id)", options, path, self.workload("registry", 1)
        )
        ratio(
            "statsmodels' time over ours",
            timed("statsmodels", sys.executable, "-c", STATSMODELS, path)["seconds"] / ours["seconds"],
        )
        ratio("lme4's time over our refit's", self.r_peer("lmer", "registry")["seconds"] / ours["refit"]["seconds"])

    def small(self):
        for name, (formula, options, call) in SMALL.items():
            path = SHARED / "data" / f"{name}.csv"
            ours = self.ours(f"{name} ml", formula, options | {"method": "ml"}, path, path, twice=True)
            r = timed(
                f"R {call.split('(')[0]}", self.rscript, "-e", f"d <- read.csv('{path}'); f <- {call}; cat('{{}}')"
            )
            ratio("our time over R's, empty cache", ours["seconds"] / r["seconds"])
            ratio("the same in a second process", ours["second"]["seconds"] / r["seconds"])


WORK = [
    *("trial", "rerun", "heterogeneity", "habits", "diary", "subscales", "others", "irem", "nominal", "registry"),
    *("pisa", "repeated_irem", "scores", "small", "registry_nuts"),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", nargs="*", default=WORK, help=f"any of {', '.join(WORK)}")
    parser.add_argument("--seed", type=int, default=3, help="of the workloads; the code was tuned on 2")
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--release", type=Path, help="a folder with an earlier release's source")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(scratch, arguments.seed, arguments.rscript, arguments.release)
        for work in arguments.work:
            getattr(benchmark, work)()
