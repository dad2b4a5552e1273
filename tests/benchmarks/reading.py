"""Time reading, reshaping and checking a simulated long file, against `pandas.read_csv` alone.

python tests/benchmarks/reading.py [MILLIONS_OF_RESPONSES ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from longirt.data.files.read import read
from longirt.data.long import from_long
from longirt.data.responses import code_responses

ITEMS = [f"q{number}" for number in range(1, 21)]
N_VISITS = 10


def simulated_long(n_responses, text_ids):
    rng = np.random.default_rng(0)
    n_persons = n_responses // (len(ITEMS) * N_VISITS)
    person, visit, item = np.unravel_index(np.arange(n_responses), (n_persons, N_VISITS, len(ITEMS)))
    trait = rng.normal(size=n_persons)[person]
    return pd.DataFrame(
        {
            "id": np.array([f"S-{number:06d}" for number in range(n_persons)])[person] if text_ids else person,
            "arm": person % 2,
            "time": visit / 4,
            "item": np.array(ITEMS)[item] if text_ids else item + 1,
            "response": np.digitize(trait + rng.logistic(size=n_responses), [-1, 0, 1]),
        }
    )


def checked(path):
    table = from_long(read(path), person="id", visit="time", item="item", response="response")
    return code_responses(table, table.columns[-len(ITEMS) :]).encode(table)


def best_of_three(function, path):
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        function(path)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def main(millions):
    print("responses  file            read_csv  longirt  ratio")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "long.csv"
        for kind in ("numbers", "text ids", "text, shuffled", "row numbers"):
            for size in millions:
                long = simulated_long(int(size * 1e6), text_ids="text" in kind)
                (long.sample(frac=1, random_state=0) if "shuffled" in kind else long).to_csv(
                    path, index=kind == "row numbers"
                )
                floor, ours = best_of_three(pd.read_csv, path), best_of_three(checked, path)
                print(f"{size:8g}M  {kind:14}  {floor:7.2f}s  {ours:6.2f}s  {ours / floor:5.1f}")


if __name__ == "__main__":
    main([float(size) for size in sys.argv[1:]] or [1, 2, 4])
