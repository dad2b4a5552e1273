"""The same contrast from the items and from their total, on a simulated trial with a floor."""

import sys

import numpy as np

import longirt

formula = "phq1:phq9 ~ week * arm + (1 + week | id)"
high_thresholds = np.add.outer(np.linspace(0, 2, 9), [-0.5, 1.0, 2.5])
data = longirt.simulate(persons=120 if "--small" in sys.argv else 300, threshold=high_thresholds)
print(f"Totals of 0 or 1: {(data.filter(like='phq').sum(axis=1) <= 1).mean():.0%}")

items = longirt.fit(formula, data, arm="arm", randomized=True, method="ml")
table = items.compare_with_scores("arm", at={"week": [12]})
print(table[["analysis", "estimate", "se", "lower", "upper", "persons"]].round(2).to_string(index=False))

print("\nWhich predicts a held-out person's next total better?")
scores = longirt.fit(formula, data, arm="arm", randomized=True, model="score", method="ml")
print(longirt.compare({"items": items, "scores": scores}))
