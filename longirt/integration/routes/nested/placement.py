"""Where one chunk's quadrature nodes lie: about each person's latent mode, and along their scale's posterior."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from longirt.integration.routes.nested.gaussian import Conditional
from longirt.integration.routes.nested.laplace import laplace
from longirt.integration.routes.nested.quadrature import Chunk
from longirt.integration.routes.nested.rules import Nodes
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Structure
from longirt.runtime import compiled, to_device

_MOST_PLACINGS = 8
_laplace = compiled(laplace, 1)


class Block(NamedTuple):
    """Whole persons, padded to the shape that all blocks share."""

    data: Data
    copies: np.ndarray  # [person]: as in `Chunk`
    persons: slice  # among the distinct persons
    n_rows: int  # without the padding

    @property
    def n_persons(self) -> int:
        return self.persons.stop - self.persons.start


class Placement(NamedTuple):
    """Each person's scale nodes are mean + sd * the rule's, with the two as the columns of an array [person, 2]."""

    used: np.ndarray  # for `chunk`
    better: np.ndarray  # what `chunk` showed the scale's posterior to be
    is_held: bool = False  # the scale's nodes stay at `used`
    chunk: Chunk | None = None

    @classmethod
    def at_prior(cls, block: Block) -> Placement:
        scale = np.tile([0.0, 1.0], (len(block.copies), 1))
        return cls(scale, scale)


def placed(structure: Structure, parameters: Parameters, block: Block, nodes: Nodes, start: Placement) -> Placement:
    """For these parameters. A `start` from nearby ones takes fewer steps."""
    found = start
    for _ in range(_MOST_PLACINGS):
        used = found.used if found.is_held else found.better
        mean, sd = np.hsplit(used, 2)
        scale = mean + sd * nodes.at
        modes = _laplace(structure, parameters, block.data, scale, _modes_to_start_from(block, found, len(nodes.at)))
        log_weight = nodes.log_weight - scale**2 / 2 + np.log(sd)
        found = found._replace(used=used, chunk=Chunk(block.data, block.copies, modes, log_weight))
        if found.is_held or not structure.has_scale:
            break
        mean, sd, is_placed = follow_scale(scale, log_weight + np.asarray(modes.loglik), mean, sd)
        found = found._replace(better=np.hstack([mean, sd]))
        if is_placed:
            break
    return found


def _modes_to_start_from(block: Block, start: Placement, n_nodes: int) -> Conditional:
    if start.chunk is not None:
        last = start.chunk.laplace
        if last.scale.shape[1] == n_nodes and np.isfinite(np.asarray(last.loglik)).all():
            return last.conditional
    n_rows, n_effects = block.data.person_design.shape
    persons = len(block.copies), n_nodes
    zeros = np.zeros((n_rows, n_nodes))
    root = np.broadcast_to(np.eye(n_effects), (*persons, n_effects, n_effects))
    return to_device(Conditional(np.zeros((*persons, n_effects)), root, zeros, zeros, zeros + 1))


def follow_scale(
    scale: np.ndarray, log_posterior: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The `mean` and `sd` of the scale's nodes [person, node] moved to its posterior, and if they were near."""
    if not np.isfinite(log_posterior).all():
        return mean, sd, True
    weight = softmax(log_posterior, axis=1)
    new_mean = (weight * scale).sum(1, keepdims=True)
    # Nodes that are too far apart put all weight on one of them, so narrow by steps.
    new_sd = np.maximum(np.sqrt((weight * (scale - new_mean) ** 2).sum(1, keepdims=True)), 0.5 * sd)
    change = np.maximum(np.abs(new_mean - mean), np.abs(new_sd - sd)) / new_sd
    return new_mean, new_sd, bool(change.max() < 0.3)
