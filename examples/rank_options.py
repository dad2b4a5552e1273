"""Rank the wrong answers of a simulated multiple-choice test, taken before and after teaching.

python examples/rank_options.py [--small]
"""

import argparse

import numpy as np

import longirt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="fewer pupils, for a quick run")
pupils = 300 if parser.parse_args().small else 1500

# On every item E is right, B is nearly right, A is a popular misconception, and C and D are equally poor guesses.
formula = "q1:q10 ~ after + (1 | id)"
items = [f"q{number}" for number in range(1, 11)]
data = longirt.simulate(
    formula,
    longirt.schedule(pupils, visits=(0, 1), time="after"),
    model="nominal",
    coef={"after": 0.8},
    person_sd=[0.9],
    visit_sd=0.44,
    option_slope=np.outer(np.linspace(0.8, 1.3, 10), [-0.3, 0.3, -0.8, -0.8, 1.6]),
    option_intercept=np.tile([1.2, 0.0, -0.5, -0.5, -0.2], (10, 1)),
)
data[items] = data[items].map("ABCDE".__getitem__)

fit = longirt.fit(formula, data, model="nominal", method="ml")
print("Without a key:", fit.rank_options(by="item"), sep="\n")
print(fit.rank_options().query("item == 'q1'").drop(columns="ranking").round(2).to_string(index=False))
print("\nThe gain in the trait:", fit.summary("coef").round(2), sep="\n")
print("\nPartial-credit scores, of 10:", fit.option_scores().groupby("after")["score"].mean().round(2), sep="\n")

before, after = (longirt.fit("q1:q10 ~ 1", rows, model="nominal", method="ml") for _, rows in data.groupby("after"))
print("\nBefore against after:", before.compare_rankings(after, by="item").to_string(index=False), sep="\n")
