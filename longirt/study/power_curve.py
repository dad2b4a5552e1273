"""What `longirt.power` returns: simulated trials, and the power and sample sizes that follow from them."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, log_ndtr, ndtri

from longirt.arguments import require_number
from longirt.errors import LongirtError
from longirt.results.core.uncertainty import holm
from longirt.study.arms import ALL, ANY

_BLOCKS = np.unique(np.ceil(np.geomspace(1, 500_000, 8000)))  # candidate sample sizes, in blocks of the allocation
_NO_SIZE = {"persons": np.nan, "lower": np.nan, "upper": np.nan, "extrapolated": False}


@dataclass(frozen=True, repr=False, eq=False)
class Power:
    """`trials` has each analysis's `estimate`, `se` and `p` in each trial, or the reason for its `failure`.

    With a margin, `p` is twice the one-sided one. With several treated arms, each `level` has its rows.
    """

    trials: pd.DataFrame
    formula: str  # of the analysis
    visit: str
    effect: Any  # a number, or for several treated arms a dict
    alpha: float
    note: str = ""
    margin: float | None = None
    adjust: str = "holm"
    ratio: tuple[int, ...] = (1, 1)  # of the allocation

    @property
    def _curves(self) -> list[str]:
        """The columns that tell the power curves apart."""
        return ["analysis", "level"] if "level" in self.trials else ["analysis"]

    def _marked(self) -> pd.DataFrame:
        """The trials with `hit` and `failed`, and for several treated arms with rows for any and all of them."""
        marked = self.trials.assign(hit=self.trials["p"] < self.alpha, failed=self.trials["failure"] != "")
        if "level" not in marked:
            return marked
        trials = marked.groupby(["analysis", "persons", "replication"], sort=False)
        if self.adjust == "holm":
            places = np.argsort(trials.ngroup().to_numpy(), kind="stable").reshape(trials.ngroups, -1)
            adjusted = np.empty(len(marked))
            adjusted[places] = holm(marked["p"].fillna(1).to_numpy()[places])
            marked = marked.assign(hit=adjusted < self.alpha)
            trials = marked.groupby(["analysis", "persons", "replication"], sort=False)
        overall = [
            trials.agg(hit=("hit", rule), failed=("failed", "any")).reset_index().assign(level=name)
            for name, rule in ((ANY, "any"), (ALL, "all"))
        ]
        marked = pd.concat([marked.astype({"level": object}), *overall], ignore_index=True)
        return marked.iloc[np.argsort(pd.factorize(marked["analysis"])[0], kind="stable")]

    @property
    def table(self) -> pd.DataFrame:
        """The `power` with its Monte Carlo error `mc_se` and Wilson's 95% interval. A failed fit shows no effect.

        Several treated arms have a row each, and the `level` "(any)" or "(all)" is for finding that many of them.
        """
        groups = self._marked().groupby([*self._curves, "persons"], sort=False)
        z = ndtri(0.975)
        share = groups["hit"].mean()
        count = groups.size()
        centre = share + z**2 / (2 * count)
        half = z * np.sqrt(share * (1 - share) / count + (z / (2 * count)) ** 2)
        columns = {
            "power": share,
            "mc_se": np.sqrt(share * (1 - share) / count),
            "lower": ((centre - half) / (1 + z**2 / count)).clip(0, share),
            "upper": ((centre + half) / (1 + z**2 / count)).clip(share, 1),
            "replications": count,
            "failed": groups["failed"].sum(),
            "mean_estimate": groups["estimate"].mean(),
            "mean_se": groups["se"].mean(),
        }
        return pd.DataFrame(columns).reset_index()

    @property
    def failures(self) -> pd.DataFrame:
        """The `count` of failed fits by analysis, sample size and reason."""
        failed = self.trials[self.trials["failure"] != ""].drop_duplicates(["analysis", "persons", "replication"])
        return failed.groupby(["analysis", "persons", "failure"], sort=False).size().reset_index(name="count")

    def sample_size(self, target: float = 0.8) -> pd.DataFrame:
        """The `persons` in all arms together for `target` power, with a 95% Monte Carlo interval, by analysis.

        `extrapolated` marks an answer outside the simulated sizes. A number that the trials do not bound is missing.
        """
        require_number("target", target)
        if not self.alpha < target < 1:
            raise LongirtError(f"target={target!r} must be a power between alpha and 1, such as 0.8.")
        effects = self.effect if isinstance(self.effect, dict) else {None: self.effect}
        can_show = {level: self._can_show(effect) for level, effect in effects.items()}
        if not any(can_show.values()):
            cause = "effect=0" if self.margin is None else "an effect at or past the margin"
            raise LongirtError(f"With {cause} no sample size gives power. The table shows the type I error.")
        can_show |= {ANY: True, ALL: all(can_show.values())}
        rows = [
            dict(zip(self._curves, key, strict=True))
            | (_size_for(curve, target, self.alpha, sum(self.ratio)) if can_show.get(key[-1], True) else _NO_SIZE)
            for key, curve in self.table.groupby(self._curves, sort=False)
        ]
        return pd.DataFrame(rows).set_index(self._curves).astype(dict.fromkeys(["persons", "lower", "upper"], "Int64"))

    def _can_show(self, effect: float) -> bool:
        return bool(effect) if self.margin is None else (self.margin - effect) * self.margin > 0

    def plot(self, target: float | None = 0.8, ax: Any = None) -> Any:
        """Power by sample size with 95% Monte Carlo intervals, and a line at `target`. Returns the figure."""
        from longirt.display import style

        ax = style.axes(ax)
        table = self.table
        table = table[~table["level"].isin([ANY, ALL])] if "level" in table else table
        sizes = table["persons"].unique()
        curves = table.groupby(self._curves, sort=False)
        step = 0.012 * (np.ptp(sizes) or 1)  # keeps the error bars apart
        for number, (key, curve) in enumerate(curves):
            name = ", ".join(map(style.literal, key))
            label = f"{name} ({failed} failed)" if (failed := curve["failed"].sum()) else name
            errors = curve["power"] - curve["lower"], curve["upper"] - curve["power"]
            persons = curve["persons"] + step * (number - (curves.ngroups - 1) / 2)
            ax.errorbar(persons, curve["power"], errors, label=label, elinewidth=0.8, **style.series(number))
        if target is not None:
            ax.axhline(target, color=style.GREY, linewidth=0.8, zorder=0)
        ax.set(xlabel="Persons in all arms", ylabel="Power", ylim=(0, 1.02), xticks=sizes)
        style.legend(ax, textwrap.fill(style.literal(self.question, 200), 70))
        return ax.figure

    @property
    def question(self) -> str:
        """What was simulated and tested, in words."""
        several = isinstance(self.effect, dict)
        effect = ", ".join(f"{own:g} ({arm})" for arm, own in self.effect.items()) if several else f"{self.effect:g}"
        parts = [
            f"Effect of {effect} points at {self.visit}",
            f"allocation {':'.join(map(str, self.ratio))}" * (max(self.ratio) > 1),
            f"two-sided alpha {self.alpha:g}"
            if self.margin is None
            else f"margin {self.margin:g}, one-sided alpha {self.alpha / 2:g}",
            ("Holm's adjustment" if self.adjust == "holm" else "no adjustment") * several,
        ]
        return ", ".join(filter(None, parts))

    def __repr__(self) -> str:
        table = self.table.round(3).to_string(index=False, na_rep="")
        parts = [self.question, self.formula, *filter(None, [self.note]), table]
        reasons = self.failures.groupby(["analysis", "failure"], sort=False)["count"].sum().nlargest(5)
        parts += [f"Failed, {name}, {count} times: {reason}" for (name, reason), count in reasons.items()]
        return "\n".join(parts)


def _size_for(curve: pd.DataFrame, target: float, alpha: float, block: int) -> dict[str, Any]:
    """Fit probit(power) = slope * sqrt(persons) - z to the two sizes about the target, by their binomial likelihood."""
    candidates = block * _BLOCKS
    above = int(np.clip((curve["power"] < target).sum(), 1, max(len(curve) - 1, 1)))
    near = curve.iloc[above - 1 : above + 1]
    z = ndtri(1 - alpha / 2)
    persons, share, count = near[["persons", "power", "replications"]].to_numpy().T
    probit = (z + ndtri(target)) * np.sqrt(persons / candidates[:, None]) - z
    loglik = (count * (share * log_ndtr(probit) + (1 - share) * log_ndtr(-probit))).sum(1)
    plausible = np.flatnonzero(2 * (loglik.max() - loglik) <= chdtri(1, 0.05))
    places = {"persons": loglik.argmax(), "lower": plausible[0], "upper": plausible[-1]}
    sizes = {name: candidates[at] if 0 < at < len(candidates) - 1 else np.nan for name, at in places.items()}
    return sizes | {"extrapolated": not curve["persons"].min() <= sizes["persons"] <= curve["persons"].max()}
