"""Rerun the studies of docs/validation.md and print its tables: `python -m tests.validation.study --help`."""

import argparse
import json
from itertools import product
from pathlib import Path

from longirt.model.named import MODELS
from tests.validation import agreement, calibration, trials


def records(path, replicate, wanted):
    """The records of each (case, number). They go to `path` as they come, and a rerun adds what is missing."""
    found = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    done = {(run["case"], run["number"]): run["records"] for run in found}
    for case, number in wanted:
        if (case, number) not in done:
            done[case, number] = replicate(case, number)
            with path.open("a") as file:
                print(json.dumps({"case": case, "number": number, "records": done[case, number]}), file=file)
    return [{"case": case, **record} for case, number in wanted for record in done[case, number]]


def markdown(table):
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps finished replications; use a new one after changing the code")
    parser.add_argument("--trials", type=int, default=1000, help="simulated trials for each scenario")
    parser.add_argument("--calibrations", type=int, default=400, help="draws from the prior for each model")
    parser.add_argument("--reference", type=Path, help="the folder with reference.json, for the table of agreement")
    asked = parser.parse_args(arguments)
    asked.folder.mkdir(parents=True, exist_ok=True)
    if asked.reference:
        print(markdown(agreement.table(asked.reference)), flush=True)
    studies = {
        "trials": (trials, [(case, number) for number, case in product(range(asked.trials), trials.SCENARIOS)]),
        "calibration": (calibration, list(product(MODELS, range(asked.calibrations)))),
    }
    for name, (study, wanted) in studies.items():
        if wanted:
            print(markdown(study.table(records(asked.folder / f"{name}.jsonl", study.replicate, wanted))), flush=True)


if __name__ == "__main__":
    main()
