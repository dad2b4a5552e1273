"""A two-arm trial from file to report. The file is simulated first, so that nothing has to be downloaded."""

import sys
from pathlib import Path

import longirt

small = "--small" in sys.argv
folder = Path("trial-results")
folder.mkdir(exist_ok=True)
longirt.simulate(persons=120 if small else 200).to_csv(folder / "simulated.csv", index=False)

formula = "phq1:phq9 ~ week * arm + (1 + week | id)"
data = longirt.read(folder / "simulated.csv")
print(longirt.describe(formula, data, arm="arm", control="placebo"))

fit = longirt.fit(formula, data, arm="arm", control="placebo", randomized=True, method="ml" if small else "nuts")
print(fit)
print("\nDrug minus placebo, in points of the total")
print(fit.contrast("arm", at={"week": [4, 8, 12]}).round(2).to_string(index=False))

fit.save(folder / "fit.nc")
fit.report(folder / "report.html")
print(f"\nWrote {folder / 'report.html'}")
