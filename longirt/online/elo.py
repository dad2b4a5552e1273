"""The Elo rules of Maths Garden (Klinkenberg et al. 2011) and Prowise Learn (Vermeiren et al. 2025)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from longirt.arguments import require_number
from longirt.errors import LongirtError
from longirt.online.protocol import Estimates, Responses

_WORTH_COMPILING = 20_000  # answers; fewer take less time than importing Numba does
_LOG2_E = math.log2(math.e)  # the loop spends most of its time on one exponential, and exp2 is the quickest
_NO_TRACE = np.empty((0, 2))


@dataclass(frozen=True)
class Elo:
    """With `r = response - logistic(trait - difficulty)`, the trait moves by `k_person * r`.

    Args:
        k_person, k_item: The rates.
        paired: False moves the difficulty by `-k_item * r` (Maths Garden). True moves it by `-k_item / 2` times `r`
            less the person's previous `r`, and the previous item by the opposite amount (Prowise Learn).
        batch: Take every `r` of one call from the estimates before that call, and add up the moves.
    """

    k_person: float = 0.1
    k_item: float = 0.1
    paired: bool = False
    batch: bool = False

    def __post_init__(self) -> None:
        require_number("k_person", self.k_person, 0)
        require_number("k_item", self.k_item, 0)

    def __call__(self, estimates: Estimates, responses: Responses, trace: np.ndarray = _NO_TRACE) -> Estimates:
        """`trace` [answer, 2] receives the person's and the item's estimate after each answer."""
        if responses.bank is not None and not responses.bank.is_right_or_wrong:
            raise LongirtError("The Elo rules need items that are right or wrong. Use 'bayes' or 'ml' for this bank.")
        memory = estimates.memory_of(2 if self.paired else 0)
        moving = estimates[:2]
        seen = tuple(values.copy() for values in moving) if self.batch else moving
        settings = float(self.k_person), float(self.k_item), bool(self.paired)
        loop: Callable[..., bool] = _compiled_loop() if len(responses.person) >= _WORTH_COMPILING else _loop
        aligned = len(set(map(len, responses[:3]))) == 1 and len(memory) == len(estimates.persons)
        if not (aligned and loop(*responses[:3], *seen, *moving, memory, *settings, trace)):
            raise LongirtError("Each response needs a person and an item, given as places in the estimates.")
        return estimates._replace(memory=memory)


def _loop(
    person: np.ndarray,
    item: np.ndarray,
    response: np.ndarray,
    seen_traits: np.ndarray,
    seen_difficulties: np.ndarray,
    traits: np.ndarray,
    difficulties: np.ndarray,
    previous: np.ndarray,
    k_person: float,
    k_item: float,
    paired: bool,
    trace: np.ndarray,
) -> bool:
    """False at an unknown person or item. `previous` [person, 2] is the last item, from 1, and its residual."""
    for answer in range(len(person)):
        who = person[answer]
        now = item[answer]
        if not (0 <= who < len(traits) and 0 <= now < len(difficulties)):  # compiled code checks no index
            return False
        odds_against = math.exp2(min((seen_difficulties[now] - seen_traits[who]) * _LOG2_E, 1000.0))
        residual = response[answer] - 1 / (1 + odds_against)
        traits[who] += k_person * residual
        if paired:
            before = int(previous[who, 0]) - 1
            if 0 <= before < len(difficulties):
                kappa = k_item / 2 * (residual - previous[who, 1])
                difficulties[now] -= kappa
                difficulties[before] += kappa
            previous[who, 0] = now + 1
            previous[who, 1] = residual
        else:
            difficulties[now] -= k_item * residual
        if answer < len(trace):
            trace[answer, 0] = traits[who]
            trace[answer, 1] = difficulties[now]
    return True


@cache
def _compiled_loop() -> Callable[..., bool]:
    from longirt.cache.kernels import kernel  # Numba is slow to import

    return kernel(_loop)
