"""Standard normal states that a person carries from one row to the next:

    s_j = keep_j s_(j-1) + sqrt(1 - keep_j^2) z_j

A serial visit term keeps rho^gap, which is an Ornstein-Uhlenbeck process at any spacing. A period's effect keeps all
within the period and nothing into the next.
"""

import numpy as np

from longirt.errors import LongirtError
from longirt.model.parameters import Array

_LEAST_VARIANCE = 1e-12  # the root of zero has no derivative


def sequence(person: Array, time: Array, period: Array, n_outer: int) -> Array:
    """Rows by person, by the first `n_outer` levels of periods and then by time; without time, by all periods."""
    if isinstance(time, np.ndarray) and np.bincount(person)[person[np.isnan(time).any(1)]].max(initial=0) > 1:
        raise LongirtError(
            "This result needs the time of ar1() in every row. Give that column, or refit with it as the fit's time=."
        )
    periods = period[:, :n_outer] if time.shape[1] else period
    return person.__array_namespace__().lexsort((*time.T, *periods.T[::-1], person))


def kept(decay: Array | None, n_outer: int, time: Array, period: Array, earlier: Array) -> Array:
    """[row, the visit term and then each period]: `keep` since the row `earlier`, which is -1 for a person's first."""
    xp = earlier.__array_namespace__()
    follows = earlier[:, None] >= 0
    same = follows & (period == period[earlier])
    visit = xp.zeros(follows.shape)
    if decay is not None:
        goes_on = follows & same[:, :n_outer].all(1, keepdims=True)
        visit = goes_on * xp.exp(-decay[:, None] * xp.where(goes_on, abs(time - time[earlier]), 0.0))
    return xp.concatenate([visit, same], axis=1)


def fresh(keep: Array) -> Array:
    return keep.__array_namespace__().sqrt((1 - keep**2).clip(_LEAST_VARIANCE))


def carried(keep: Array, new: Array) -> Array:
    """The states for rows in sequence, from their z. Each pass doubles the span of rows that has been summed."""
    xp = keep.__array_namespace__()
    states = fresh(keep) * new
    span = 1
    while span < len(keep):  # the first row keeps nothing, so nothing comes round from the end
        states = states + keep * xp.roll(states, span, axis=0)
        keep = keep * xp.roll(keep, span, axis=0)
        span *= 2
    return states
