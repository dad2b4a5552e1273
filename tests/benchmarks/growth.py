"""How the general route's time grows with persons, visits and items: `python -m tests.benchmarks.growth`.

Each figure is the least of five, in nanoseconds of one core for each response, so linear time gives a level column.
"""

import runpy
import time

import jax
import numpy as np

import longirt
from longirt.engines.sample.general_target import general_target
from longirt.integration.routes.general.marginal import GeneralMarginal
from longirt.model.layout import assemble
from longirt.runtime import compiled, to_device
from tests.benchmarks.run import SHARED

TERMS = {"habits": "(1 + time | id) + (1 | id:item)", "diary": "(1 | id) + ar1(time | id)"}
SIZES = [  # persons, visits, items
    *(("habits", *size) for size in ((500, 5, 9), (4000, 5, 9), (500, 40, 9), (500, 5, 72))),
    *(("diary", 32, visits, 5) for visits in (125, 2000)),
]


@compiled
def gradient(target, parameters, latent):
    return jax.value_and_grad(target.log_likelihood, (0, 1))(parameters, latent)


def least_seconds(call):
    seconds = []
    for _ in range(5):
        start = time.process_time()
        jax.block_until_ready(call())
        seconds.append(time.process_time() - start)
    return min(seconds)


def measure(name, persons, visits, items):
    data, _ = runpy.run_path(str(SHARED / "workloads.py"))[name](np.random.default_rng(3), persons, visits, items)
    model = longirt.build(f"q1:q{items} ~ time * arm + {TERMS[name]}", data)
    marginal = GeneralMarginal(model.specification.structure, model.data)
    parameters = assemble(model.layout, model.start)[0]
    target, is_real = general_target(marginal, parameters, None)
    arguments = to_device((target, parameters, np.random.default_rng(0).normal(size=len(is_real)) * is_real))
    calls = lambda: gradient(*arguments), lambda: marginal.gradient(parameters, 0).total
    return [1e9 * least_seconds(call) / model.data.observed.sum() for call in calls]


if __name__ == "__main__":
    print("| Workload | Persons | Visits | Items | The sampler's gradient | The likelihood's |")
    for size in SIZES:
        print("|", " | ".join([*map(str, size), *(f"{cost:,.0f}" for cost in measure(*size))]), "|", flush=True)
