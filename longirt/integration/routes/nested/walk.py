"""Nested quadrature along a path of nearby parameters, as in a search or over a chain's draws.

Each call places its nodes starting from those of the last. That moves a result by less than the rule's own error, and
takes half the steps or fewer. A walk belongs to one computation, which makes its calls in a fixed order.
"""

import numpy as np

from longirt.integration.routes.nested.marginal import Marginal
from longirt.integration.routes.nested.placement import Placement, placed
from longirt.integration.routes.nested.rules import Nodes
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Structure

_SETTLING = 4  # placings of the scale's nodes


class Walk(Marginal):
    def __init__(self, structure: Structure, data: Data) -> None:
        super().__init__(structure, data)
        self._last: dict[int, Placement] = {}  # by block
        self._last_for: dict[int, tuple[Parameters, int]] = {}

    def _start(self, number: int) -> Placement:
        return self._last.get(number) or Placement.at_prior(self._blocks[number])

    def _placement(self, number: int, parameters: Parameters, nodes: Nodes) -> Placement:
        last, n_nodes = self._last_for.get(number, (None, 0))
        if last is not parameters or n_nodes != len(nodes.at):
            self._last[number] = placed(self.structure, parameters, self._blocks[number], nodes, self._start(number))
            self._last_for[number] = parameters, len(nodes.at)
        return self._last[number]

    def hold_scale_nodes(self, parameters: Parameters, level: int) -> None:
        """Settle them and keep them there. Otherwise they move a little in each call, which spoils differences."""
        for number, block in enumerate(self._blocks):
            found = self._start(number)
            for _ in range(0 if found.is_held else _SETTLING):
                found = placed(self.structure, parameters, block, self.rule(level).scale, found)
            self._last[number] = found._replace(is_held=True)

    def take_scale_nodes(self, other: Walk, *, hold: bool) -> None:
        """From a walk for the same persons: those that it used, to hold, or else those that it would use next."""
        parts = [
            (other._start(number).used if hold else other._start(number).better)[: block.n_persons]
            for number, block in enumerate(other._blocks)
        ]
        by_person = np.vstack(parts) if other._copy_of is None else np.vstack(parts)[other._copy_of]
        own = by_person if self._copy_of is None else by_person[np.unique(self._copy_of, return_index=True)[1]]
        for number, block in enumerate(self._blocks):
            scale = Placement.at_prior(block).used
            scale[: block.n_persons] = own[block.persons]
            self._last[number] = Placement(scale, scale, hold)
