"""Did therapy steady people's mood? A simulated diary with four prompts a day at irregular hours."""

import sys

import numpy as np
import pandas as pd

import longirt

persons, days = (30, 5) if "--small" in sys.argv else (100, 14)
prompts = pd.MultiIndex.from_product([range(persons), range(days), range(4)], names=["id", "day", "prompt"])
prompts = prompts.to_frame(index=False)
prompts["hour"] = 24 * prompts["day"] + 9 + 3 * (prompts["prompt"] + np.random.default_rng(0).random(len(prompts)))
prompts["arm"] = pd.Categorical.from_codes(prompts["id"] % 2, ["waiting", "therapy"])

formula = "q1:q4 ~ arm + (1 | id/day) + ar1(hour | id)"
options = {"person": "id", "visit_scale": "~ arm"}
data = longirt.simulate(
    formula,
    prompts,
    discrimination=2.0,
    threshold=[-1, 1, 3],
    person_sd=0.6,
    period_sd=0.3,
    visit_sd=0.8,
    serial_corr=0.85,
    visit_scale_coef={"arm[T.therapy]": -0.3},
    **options,
)

fit = longirt.fit(formula, data, arm="arm", control="waiting", method="ml", **options)
print("Half-life in hours, and the SDs between persons and between days")
for name in ("serial_half_life", "person_sd", "period_sd"):
    print(fit.summary(name)[["estimate", "lower", "upper"]].round(2).to_string())
print("\nThe SD from prompt to prompt, therapy minus waiting")
print(fit.contrast("arm", of="visit_sd").round(3).to_string(index=False))
