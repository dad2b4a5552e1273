"""Time the rating loop, `rate` and item selection on simulated events, against plain Python and NumPy.

python tests/benchmarks/online.py [MILLIONS_OF_EVENTS]
"""

import math
import sys
import time
import timeit

import numpy as np
import pandas as pd

from longirt import online

N_PERSONS, N_ITEMS = 100_000, 500


def python_loop(persons, items, responses, traits, difficulties):
    """The Maths Garden rule over lists. The estimates may be lists, or dicts by id."""
    for person, item, response in zip(persons, items, responses, strict=True):
        residual = response - 1 / (1 + math.exp(difficulties[item] - traits[person]))
        traits[person] += 0.1 * residual
        difficulties[item] -= 0.1 * residual
    return difficulties


def timed(function, repeats=1):
    """The shortest time, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def show(name, plain, ours, wanted):
    print(f"{name:30}{plain:10.3g}s{ours:10.3g}s{plain / ours:8.1f}{wanted:>8}")


def time_loop(person, item, response):
    lists = [column.tolist() for column in (person, item, response)]
    plain, expected = timed(lambda: python_loop(*lists, [0.0] * N_PERSONS, [0.0] * N_ITEMS), 3)
    responses = online.Responses(person, item, response)
    ours, found = timed(
        lambda: online.Elo()(online.Estimates.starting_at(np.zeros(N_PERSONS), np.zeros(N_ITEMS)), responses), 3
    )
    np.testing.assert_allclose(found.items, expected, atol=1e-9)
    show("update loop", plain, ours, 30)


def time_rate(person, item, response):
    persons, items = (
        pd.Index([f"{name}-{n}" for n in range(size)]) for name, size in (("p", N_PERSONS), ("i", N_ITEMS))
    )
    events = pd.DataFrame({"person": persons[person], "item": items[item], "response": response})
    plain, expected = timed(
        lambda: python_loop(*(events[n].tolist() for n in events), dict.fromkeys(persons, 0), dict.fromkeys(items, 0))
    )
    ours, found = timed(lambda: online.rate(events), 3)
    np.testing.assert_allclose(found.items[items], list(expected.values()), atol=1e-9)
    show("rate, text ids", plain, ours, 5)


def time_selection(difficulty):
    bank = online.Bank.from_difficulties(difficulty)
    tests = [online.AdaptiveTest(bank) for _ in range(2000)]
    for number, test in enumerate(tests):
        test.record(number % N_ITEMS, number % 2)
    plain = min(timeit.repeat(lambda: 1 / (1 + np.exp(difficulty - 0.3)), number=100, repeat=20))
    show("next item, 100 logistics", plain, timed(lambda: [test.next_item() for test in tests])[0] / len(tests), 1)


def main(n_events):
    rng = np.random.default_rng(0)
    person, item = rng.integers(N_PERSONS, size=n_events), rng.integers(N_ITEMS, size=n_events)
    trait, difficulty = rng.normal(size=N_PERSONS), rng.normal(size=N_ITEMS)
    response = (trait[person] - difficulty[item] > rng.logistic(size=n_events)).astype(int)
    print(f"{f'{n_events:,} events':30}{'plain':>11}{'longirt':>11}{'ratio':>8}{'wanted':>8}")
    time_loop(person, item, response)
    time_rate(person, item, response)
    time_selection(difficulty)


if __name__ == "__main__":
    main(int(float(sys.argv[1]) * 1e6) if sys.argv[1:] else 10_000_000)
