"""The likelihood with each person's latent variables integrated out, chunk by chunk to bound memory."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from longirt.integration.points import Output, PointFunction, on_points
from longirt.integration.routes.nested import quadrature
from longirt.integration.routes.nested.curvature import curvature
from longirt.integration.routes.nested.gaussian import Conditional
from longirt.integration.routes.nested.laplace import Laplace, laplace
from longirt.integration.routes.nested.quadrature import Chunk
from longirt.integration.routes.nested.rules import Nodes, Rule, rule, top_level
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Structure
from longirt.model.specification import distinct_persons
from longirt.runtime import compiled, in_parallel, pad, padded_sizes, to_device, to_host

ChunkFunction = Callable[[Structure, Parameters, Chunk, Rule], Output]

_LANES = 8  # chunks are dealt to this many sums, so that rounding does not depend on the threads' timing
_SETTLING = 4  # placings of the scale's nodes
_LIGHT_CHUNKS = 200  # below this many, the curvature takes longer to optimise than to run
_laplace = compiled(laplace, 1)
_logliks, _scores = compiled(quadrature.logliks, 1), compiled(quadrature.scores, 1)
_curvature, _light_curvature = compiled(curvature, 1), compiled(curvature, 1, light=True)


class Gradient(NamedTuple):
    loglik: np.ndarray  # [person]
    total: np.ndarray  # [flattened parameter]
    scores: Callable[[], np.ndarray]  # [person, flattened parameter], for those who need them
    steering: Callable[[], np.ndarray] | None = None  # a rough information, where persons are not independent


class _Block:
    """One chunk's data, and the latent modes from its last use, which start the next search."""

    def __init__(self, data: Data, count: np.ndarray, persons: slice, n_rows: int, n_persons: int) -> None:
        self.persons = persons
        self.n_rows, self.n_persons = len(data.person), len(count)
        self.data = to_device(padded_data(data, n_rows, n_persons))
        self.count = pad(count.astype(float), n_persons)
        self.scale_mean, self.scale_sd = np.zeros((n_persons, 1)), np.ones((n_persons, 1))
        self.scale_used = self.scale_mean, self.scale_sd  # by the last call, which then moved them
        self.holds_scale = False
        self.last: Laplace | None = None
        self.placed_for: tuple[Any, Any] = (None, None)

    def chunk(self, structure: Structure, parameters: Parameters, nodes: Nodes) -> Chunk:
        """Place the nodes for these parameters. The scale's nodes follow its posterior mean and SD."""
        placed = self.placed_for[0] is parameters and len(nodes.at) == self.placed_for[1]
        for _ in range(0 if placed else 8):
            if not self.holds_scale:
                self.scale_used = self.scale_mean, self.scale_sd
            scale = self.scale_used[0] + self.scale_used[1] * nodes.at
            self.last = _laplace(structure, parameters, self.data, scale, self._start(len(nodes.at)))
            self.log_weight = nodes.log_weight - scale**2 / 2 + np.log(self.scale_used[1])
            if self.holds_scale or not structure.has_scale:
                break
            log_posterior = self.log_weight + np.asarray(self.last.loglik)
            self.scale_mean, self.scale_sd, is_placed = follow_scale(
                scale, log_posterior, self.scale_mean, self.scale_sd
            )
            if is_placed:
                break
        self.placed_for = (parameters, len(nodes.at))
        assert self.last is not None
        return Chunk(self.data, self.count, self.last, self.log_weight)

    def _start(self, n_nodes: int) -> Conditional:
        if (
            self.last is not None
            and self.last.scale.shape[1] == n_nodes
            and np.isfinite(self.last.loglik.__array__()).all()
        ):
            return self.last.conditional
        (n_rows, n_effects), persons = self.data.person_design.shape, (len(self.count), n_nodes)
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


class Marginal:
    """`data` is sorted by person, and persons are numbered consecutively (see `by_person`)."""

    def __init__(self, structure: Structure, data: Data) -> None:
        self.structure, self.n_effects = structure, data.person_design.shape[1]
        self.top_level, self.n_persons = top_level(structure, self.n_effects), int(data.person[-1]) + 1
        self._data, self._count, self._copy_of = distinct_persons(data)

    @cached_property
    def _blocks(self) -> list[_Block]:
        first = np.searchsorted(self._data.person, np.arange(len(self._count) + 1))
        n_rows, n_persons = _chunk_sizes(self.structure, self._data, np.diff(first))
        blocks, start = [], 0
        while start < len(self._count):
            end = min(start + n_persons - 1, int(np.searchsorted(first, first[start] + n_rows, side="right")) - 1)
            data = self._data.take(slice(first[start], first[end]))
            blocks.append(_Block(data, self._count[start:end], slice(start, end), n_rows, n_persons))
            start = end
        return blocks

    def hold_scale_nodes(self, parameters: Parameters, level: int) -> None:
        """Settle them and keep them there. Otherwise they move a little in each call, which spoils differences."""
        for block in self._blocks:
            for _ in range(0 if block.holds_scale else _SETTLING):
                block.chunk(self.structure, parameters._replace(), self.rule(level).scale)
            block.holds_scale = True

    def take_scale_nodes(self, other: "Marginal", *, hold: bool) -> None:
        """From a route for the same persons: those that it used, to hold, or else those that it would use next."""
        parts = [
            np.hstack(block.scale_used if hold else (block.scale_mean, block.scale_sd))[: block.n_persons]
            for block in other._blocks
        ]
        by_person = np.vstack(parts) if other._copy_of is None else np.vstack(parts)[other._copy_of]
        own = by_person if self._copy_of is None else by_person[np.unique(self._copy_of, return_index=True)[1]]
        for block in self._blocks:
            block.scale_mean[: block.n_persons], block.scale_sd[: block.n_persons] = np.hsplit(own[block.persons], 2)
            block.holds_scale = hold

    def rule(self, level: int) -> Rule:
        return rule(self.structure, self.n_effects, level)

    def map(
        self, function: ChunkFunction, parameters: Parameters, rule: Rule, counts: np.ndarray | None = None
    ) -> Output:
        """Run a compiled function on every chunk, and join its outputs without the padding."""
        totals: dict[int, Any] = {}

        def run(number: int) -> Output:
            block = self._blocks[number]
            chunk = block.chunk(self.structure, parameters, rule.scale)
            if counts is not None:
                chunk = chunk._replace(count=pad(counts[block.persons].astype(float), len(chunk.count)))
            by_person, by_row, total = to_host(function(self.structure, parameters, chunk, rule))
            lane = number % _LANES  # totals may be many and large, so they are added up as they come
            totals[lane] = jax.tree.map(np.add, totals[lane], total) if lane in totals else total
            return Output(_head(by_person, block.n_persons), _head(by_row, block.n_rows))

        def run_lane(lane: int) -> dict[int, Output]:
            return {number: run(number) for number in range(lane or _LANES, len(self._blocks), _LANES)}

        outputs = {0: run(0)}  # the first chunk compiles for all
        for lane in in_parallel(run_lane, range(min(_LANES, len(self._blocks)))):
            outputs |= lane
        joined = jax.tree.map(lambda *parts: np.concatenate(parts), *(outputs[n] for n in sorted(outputs)))
        if self._copy_of is not None:
            joined = jax.tree.map(lambda values: values[self._copy_of], joined)
        return joined._replace(total=jax.tree.map(lambda *parts: sum(parts), *(totals[n] for n in sorted(totals))))

    def map_points(
        self, function: PointFunction, parameters: Parameters, level: int, *extra: Any, n_static: int = 0
    ) -> Output:
        """Compile and run a function of the persons' posterior points. The first `n_static` of `extra` are static."""
        run = on_points(quadrature.posterior_points, function)
        return self.map(
            lambda structure, parameters, *inputs: run(
                structure, extra[:n_static], parameters, inputs, extra[n_static:]
            ),
            parameters,
            self.rule(min(level, self.top_level)),
        )

    def first_chunk(self, parameters: Parameters) -> Chunk:
        """On the coarsest rule. All chunks have its shape."""
        return self._blocks[0].chunk(self.structure, parameters, self.rule(0).scale)

    def prepare(self, parameters: Parameters, levels: tuple[int, ...]) -> None:
        """Compile what a fit will need on all cores at once, instead of each piece when it is first called."""
        chunk = self.first_chunk(parameters)
        usable = [level for level in levels if level <= self.top_level and not (level and self.structure.has_scale)]
        calls = [(self._curvature(0), 0), *((_scores, level) for level in usable)]
        in_parallel(lambda call: call[0](self.structure, parameters, chunk, self.rule(call[1])), calls)

    def logliks(self, parameters: Parameters, level: int) -> np.ndarray:
        """[person]"""
        return self.map(_logliks, parameters, self.rule(level)).by_person

    def scores(self, parameters: Parameters, level: int) -> tuple[np.ndarray, np.ndarray]:
        """Log-likelihoods [person], and their gradients [person, flattened parameter]."""
        return self.map(_scores, parameters, self.rule(level)).by_person

    def gradient(self, parameters: Parameters, level: int) -> Gradient:
        loglik, scores = self.scores(parameters, level)
        return Gradient(loglik, scores.sum(0), lambda: scores)

    def curvature(self, parameters: Parameters, level: int, weights: np.ndarray | None = None) -> Output:
        """The Hessian in the flattened parameters as `total`, with `weights` [person]; see `curvature.curvature`."""
        return self.map(self._curvature(level), parameters, self.rule(level), self._counts(weights))

    def _counts(self, weights: np.ndarray | None) -> np.ndarray:
        """[distinct person]: the weight of all who gave just those rows."""
        if weights is None:
            return self._count
        return weights if self._copy_of is None else np.bincount(self._copy_of, weights)

    def _curvature(self, level: int) -> ChunkFunction:
        return _light_curvature if level == 0 and len(self._blocks) < _LIGHT_CHUNKS else _curvature

    def refined(self, parameters: Parameters, level: int = 0) -> Iterator[np.ndarray]:
        """`logliks` at `level` and then at each finer one, for as long as the caller asks."""
        return (self.logliks(parameters, finer) for finer in range(level, self.top_level + 1))


def distance(coarse: np.ndarray, fine: np.ndarray) -> float:
    """Between two levels. Persons' errors could cancel by luck, so their root sum of squares counts too."""
    return float(max(abs((fine - coarse).sum()), np.linalg.norm(fine - coarse)))


def padded_data(data: Data, n_rows: int, n_persons: int) -> Data:
    """With persons counted from 0. Padding rows have no responses and belong to the last person."""
    padded = Data(*(pad(field, n_rows) for field in data))
    return padded._replace(person=pad(data.person - data.person[0], n_rows, n_persons - 1))


def _head(tree: Any, size: int) -> Any:
    return jax.tree.map(lambda values: values[:size], tree)


def _chunk_sizes(structure: Structure, data: Data, visits: np.ndarray) -> tuple[int, ...]:
    """Rows and persons in a chunk: small enough for the processor's cache, and the same for similar data."""
    per_row = data.response.shape[1] * 5 ** (
        structure.has_scale + structure.has_visit_term + (data.person_design.size > 0)
    )
    work = 2**16 if jax.default_backend() == "cpu" else 2**22
    n_rows = max(min(max(work // per_row, 64), len(data.person)), int(visits.max()))
    kind = (structure, *(field.shape[1:] for field in data))
    return padded_sizes(kind, n_rows, int(n_rows / visits.mean()) + 2)
