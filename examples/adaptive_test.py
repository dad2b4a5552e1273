"""Shorten a questionnaire by asking adaptively, with and without each person's earlier visits. Data are simulated.

python examples/adaptive_test.py [--small] [--plot FILE]
"""

import argparse

import longirt
from longirt import online

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="fewer persons, for a quick run")
parser.add_argument("--plot", help="save the share of tests still running at each step to this image file")
arguments = parser.parse_args()

data = longirt.simulate(persons=120 if arguments.small else 400)
fit = longirt.fit("phq1:phq9 ~ week * arm + (1 + week | id)", data, arm="arm", randomized=True, method="ml")

print("Person 1 at week 12:")
rows = data[data["id"] == 1]
test = online.AdaptiveTest(fit, today={"week": 12}, history=rows[rows["week"] < 12], se=0.4)
print(f"  before any answer: {test.estimate:.2f} (se {test.se:.2f})")
while (item := test.next_item()) is not None:
    test.record(item, rows[item].iloc[-1])
    print(f"  {item} = {test.answers[item]}: {test.estimate:.2f} (se {test.se:.2f})")

print("Items asked, of 9, for a standard error of 0.4 in a new sample:")
fresh = longirt.simulate(fit, seed=1)
ax = None
for label, history in (("today alone", False), ("with earlier visits", True)):
    replay = online.simulate(fit, fresh, history=history, se=0.4)
    print(f"  {label}: {replay.persons['length'].mean():.1f}")
    if arguments.plot:
        ax = replay.plot("running", ax, label)
if ax is not None:
    ax.figure.savefig(arguments.plot)
