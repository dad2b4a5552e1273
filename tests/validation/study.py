"""Rerun the studies of docs/validation.md and print its tables: `python -m tests.validation.study --help`."""

import argparse
import json
from functools import partial
from itertools import product
from pathlib import Path

from tests.validation import agreement, calibration, trials, worlds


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


def studies(asked):
    """Each one's name, its functions for one replication and for the table, its cases, and how many of each."""
    if shared := asked.reference:
        cases = worlds.cases(shared)
        yield "worlds", partial(worlds.replicate, shared), partial(worlds.table, shared), cases, asked.worlds
        yield "methods", partial(worlds.by_both_methods, shared), worlds.methods_table, cases, min(asked.worlds, 1)
        yield "random_arms", partial(worlds.random_arms, shared), worlds.random_arms_table, worlds.SCALES, asked.worlds
    yield "trials", trials.replicate, trials.table, trials.SCENARIOS, asked.trials
    yield "calibration", calibration.replicate, calibration.table, calibration.CASES, asked.calibrations


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps finished replications; use a new one after changing the code")
    parser.add_argument("--trials", type=int, default=1000, help="simulated trials for each scenario")
    parser.add_argument("--calibrations", type=int, default=400, help="draws from the prior for each case")
    parser.add_argument("--reference", type=Path, help="the folder with reference.json, worlds.py and the public data")
    parser.add_argument("--worlds", type=int, default=400, help="trials for each world, and draws of random arms")
    asked = parser.parse_args(arguments)
    asked.folder.mkdir(parents=True, exist_ok=True)
    if asked.reference:
        print(markdown(agreement.table(asked.reference)), flush=True)
    for name, replicate, table, cases, count in studies(asked):
        if wanted := [(case, number) for number, case in product(range(count), cases)]:
            print(markdown(table(records(asked.folder / f"{name}.jsonl", replicate, wanted))), flush=True)


if __name__ == "__main__":
    main()
