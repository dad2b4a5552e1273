"""NumPyro's own NUTS on the plain NumPyro model, as the peer of the fast sampler.

It is slow, so CI compares with its recorded results. To record again: `python -m tests.engines.plain_nuts [NAME ...]`.
"""

import json
import math
import sys
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
from arviz_stats.base import array_stats
from numpyro.handlers import substitute
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density

import longirt
from tests.simulated import FORMULA, LIKE_GRADED, MODELS, TRUTH, options, trial

RECORDED = Path(__file__).with_suffix(".json")
CASES = [*MODELS, "one-visit", "sites", "irem-paper", "few-long-series", "many-items", "score-priors"]
IN_CI = [name for name in CASES if name not in (*LIKE_GRADED, "many-items", "score-priors")]
SITES = "q1:q5 ~ week + (1 | site) + (1 | rater) + (1 | id)"


def with_sites():
    data = longirt.schedule(48, (0, 4, 8))
    data = data.assign(site=data["id"] % 6, rater=np.random.default_rng(0).integers(0, 5, len(data)))
    truth = {name: TRUTH["graded"][name] for name in ("visit_sd", "discrimination", "threshold")}
    return longirt.simulate(SITES, data, person_sd=0.7, group_sd=[0.5, 0.3], **truth)


def case(name):
    if name == "sites":
        return (
            SITES,
            with_sites(),
            {"priors": {"week": dist.Normal(-0.1, 0.02), "discrimination": dist.LogNormal(0, 1)}},
        )
    if name == "score-priors":
        return FORMULA, trial("score", 40), {"model": "score", "priors": {"person_sd": dist.Exponential(1.0)}}
    if name == "one-visit":
        return "q1:q5 ~ arm", trial("graded").query("week == 0"), {"discrimination": "equal", "thresholds": "common"}
    if name == "few-long-series":
        return FORMULA, longirt.simulate(FORMULA, longirt.schedule(6, np.linspace(0, 8, 20)), **TRUTH["graded"]), {}
    if name == "many-items":
        items = {"discrimination": 1.5, "threshold": np.linspace(-1, 1, 30)[:, None], "coef": {"arm[T.drug]": 0.5}}
        return "q1:q30 ~ arm", longirt.simulate("q1:q30 ~ arm", longirt.schedule(40, [0]), **items), {}
    if name == "irem-paper":
        return "q1:q8 ~ 1", binary(), {"model": "irem", "priors": "paper"}
    if name == "liu-hedeker":  # a clear visit term; the case with several modes is in test_restarts.py
        truth = TRUTH[name] | {"discrimination": [1.8, 1.2, 2.2, 1.5, 2.0]}
        return FORMULA, longirt.simulate(FORMULA, longirt.schedule(50, (0, 4, 8)), model=name, **truth), options(name)
    return FORMULA, trial(name, 40), options(name)


def binary():
    """Difficulties that differ as in the paper. Alike ones make its pooled prior a funnel that defeats any NUTS."""
    items = {"difficulty": np.linspace(-1.5, 1.5, 8)[:, None], "item_scale": [0.6, 1.2] * 4}
    return longirt.simulate("q1:q8 ~ 1", longirt.schedule(200, [0]), model="irem", **items)


def built(name):
    formula, data, keywords = case(name)
    return longirt.build(formula, data, **keywords)


def plain_nuts(model):
    with jax.enable_x64(True):
        kernel = NUTS(model.numpyro_model, target_accept_prob=0.9, max_tree_depth=7)
        mcmc = MCMC(kernel, num_warmup=400, num_samples=1500, progress_bar=False)
        mcmc.run(jax.random.key(0))
        return mcmc.get_samples(group_by_chain=True)


def by_entry(draws):
    """[chain, draw, entry]"""
    return np.reshape(draws, (*draws.shape[:2], -1))


def varying(draws):
    return np.flatnonzero(np.nan_to_num(draws.std((0, 1))) > 1e-9).tolist()


def statistics(draws, centre):
    """Each entry's mean, and its mean distance from `centre`, as [value or Monte Carlo error, entry]."""
    return {
        name: [values.mean((0, 1)).tolist(), array_stats.mcse(values, chain_axis=0, draw_axis=1).tolist()]
        for name, values in {"mean": draws, "distance": np.abs(draws - centre)}.items()
    }


def summarised(samples):
    """Of the reported parameters, without the raw sites and the persons' traits."""
    found = {}
    for variable, values in samples.items():
        draws = by_entry(np.asarray(values))
        if not variable.endswith("_raw") and variable != "trait" and (entries := varying(draws)):
            found[variable] = {"entries": entries, **statistics(draws[..., entries], draws[..., entries].mean((0, 1)))}
    return found


def log_density_at_a_point(model):
    """It changes with the data, the priors and the equations, and so shows whether a record still applies."""

    def at(size):
        def value(site):
            if site["type"] != "sample" or site["is_observed"]:
                return None
            transform = dist.biject_to(site["fn"].support)
            shape = transform.inverse_shape(site["fn"].shape())
            return transform(size * np.cos(np.arange(math.prod(shape))).reshape(shape))

        return log_density(substitute(model.numpyro_model, substitute_fn=value), (), {}, {})[0]

    with jax.enable_x64(True):
        return float(jax.jit(at)(0.5))


def record(names):
    records = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    for name in names:
        model = built(name)
        records[name] = {"log_density": log_density_at_a_point(model), "posterior": summarised(plain_nuts(model))}
        lines = (f"{json.dumps(case)}: {json.dumps(found)}" for case, found in records.items())
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(sys.argv[1:] or IN_CI)
