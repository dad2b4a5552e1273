"""A NumPyro model built on longirt's: the trait at the last visit predicts relapse. The data are simulated."""

import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value

import longirt

persons, draws = (40, 10) if "--small" in sys.argv else (200, 1000)  # a small run only shows that the code works
data = longirt.simulate(persons=persons)
total = data.filter(like="phq").sum(axis=1)
data["relapse"] = np.random.default_rng(0).logistic(size=len(data)) < (total - 10) / 5

items = longirt.build("phq1:phq9 ~ week * arm + (1 + week | id)", data)
rows = data.iloc[items.design.position[items.rows]]  # in the order of the model's `trait`
last = (rows["week"] == 12).to_numpy()


def joint_model():
    with numpyro.handlers.trace() as sites:
        items.numpyro_model()
    intercept = numpyro.sample("relapse_intercept", dist.Normal(0, 2.5))
    slope = numpyro.sample("relapse_slope", dist.Normal(0, 2.5))
    logit = intercept + slope * sites["trait"]["value"][last]
    numpyro.sample("relapse", dist.Bernoulli(logits=logit), obs=rows["relapse"].to_numpy()[last])


with jax.enable_x64(True):
    # From a random start, a chain can stick where the discriminations are near zero.
    kernel = NUTS(joint_model, init_strategy=init_to_value(values=longirt.starting_values(items)))
    mcmc = MCMC(kernel, num_warmup=draws, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0))
    slope = np.asarray(mcmc.get_samples()["relapse_slope"])
print(f"Log odds of relapse per SD of the trait: {slope.mean():.2f} (SD {slope.std():.2f})")
