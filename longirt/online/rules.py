"""The built-in update rules by name."""

from typing import Any

from longirt.arguments import require_choice
from longirt.online.elo import Elo
from longirt.online.likelihood import Bayes, MaximumLikelihood
from longirt.online.protocol import Rule

RULES: dict[str, Rule] = {
    "maths-garden": Elo(),
    "prowise": Elo(paired=True),
    "ml": MaximumLikelihood(),
    "bayes": Bayes(),
}


def as_rule(method: Any) -> Rule:
    if callable(method) and not isinstance(method, type):
        return method
    require_choice("method", method, RULES)
    return RULES[method]
