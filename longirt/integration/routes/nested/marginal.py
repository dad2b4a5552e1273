"""The likelihood with each person's latent variables integrated out, chunk by chunk to bound memory."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from longirt.integration.points import Output, PointFunction, on_points
from longirt.integration.routes.nested import quadrature
from longirt.integration.routes.nested.curvature import curvature, needed_places
from longirt.integration.routes.nested.placement import Block, Placement, placed
from longirt.integration.routes.nested.quadrature import Chunk
from longirt.integration.routes.nested.rules import Nodes, Rule, rule, top_level
from longirt.model.parameters import Parameters
from longirt.model.predictor import Data, Structure
from longirt.model.specification import by_person, distinct_persons
from longirt.runtime import compiled, in_parallel, pad, padded_sizes, to_device, to_host

ChunkFunction = Callable[[Structure, Parameters, Chunk, Rule], Output]

_LANES = 8  # chunks are dealt to this many sums, so that rounding does not depend on the threads' timing
_logliks = compiled(quadrature.logliks, 1)
_scores = compiled(quadrature.scores, 1)
_curvature = compiled(curvature, 1)


class Gradient(NamedTuple):
    loglik: np.ndarray  # [person]
    total: np.ndarray  # [flattened parameter]
    scores: Callable[[], np.ndarray]  # [person, flattened parameter], for those who need them
    steering: Callable[[], np.ndarray] | None = None  # a rough information, where persons are not independent


class Marginal:
    """`data` is sorted by person, and persons are numbered consecutively (see `by_person`).

    No result depends on an earlier call. `Walk` is quicker for a long series of calls.
    """

    def __init__(self, structure: Structure, data: Data) -> None:
        self.structure = structure
        self.n_effects = data.person_design.shape[1]
        self.top_level = top_level(structure, self.n_effects)
        self.n_persons = int(data.person[-1]) + 1
        self._data, self._count, self._copy_of = distinct_persons(data)

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        return _chunk_sizes(self.structure, self._data, np.bincount(self._data.person))

    @cached_property
    def _blocks(self) -> list[Block]:
        first = np.searchsorted(self._data.person, np.arange(len(self._count) + 1))
        n_rows, n_persons = self._sizes
        blocks = []
        start = 0
        while start < len(self._count):
            end = min(start + n_persons - 1, int(np.searchsorted(first, first[start] + n_rows, side="right")) - 1)
            data = self._data.take(slice(first[start], first[end]))
            count = pad(self._count[start:end].astype(float), n_persons)
            padded = to_device(padded_data(data, n_rows, n_persons))
            blocks.append(Block(padded, count, slice(start, end), len(data.person)))
            start = end
        return blocks

    def _placement(self, number: int, parameters: Parameters, nodes: Nodes) -> Placement:
        block = self._blocks[number]
        return placed(self.structure, parameters, block, nodes, Placement.at_prior(block))

    def _chunk(self, number: int, parameters: Parameters, rule: Rule) -> Chunk:
        chunk = self._placement(number, parameters, rule.scale).chunk
        assert chunk is not None
        return chunk

    def rule(self, level: int) -> Rule:
        return rule(self.structure, self.n_effects, level)

    def map(
        self, function: ChunkFunction, parameters: Parameters, rule: Rule, counts: np.ndarray | None = None
    ) -> Output:
        """Run a compiled function on every chunk, and join its outputs without the padding."""
        totals: dict[int, Any] = {}

        def run(number: int) -> Output:
            block = self._blocks[number]
            chunk = self._chunk(number, parameters, rule)
            if counts is not None:
                chunk = chunk._replace(copies=pad(counts[block.persons].astype(float), len(chunk.copies)))
            of_persons, of_rows, total = to_host(function(self.structure, parameters, chunk, rule))
            lane = number % _LANES  # totals may be many and large, so they are added up as they come
            totals[lane] = jax.tree.map(np.add, totals[lane], total) if lane in totals else total
            return Output(_head(of_persons, block.n_persons), _head(of_rows, block.n_rows))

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

    def prepare(self, parameters: Parameters, levels: tuple[int, ...]) -> None:
        """Compile what a fit will need on all cores at once, instead of each piece when it is first called."""
        chunk = self._chunk(0, parameters, self.rule(0))
        usable = [level for level in levels if level <= self.top_level and not (level and self.structure.has_scale)]
        calls = [partial(_curvature, self.structure, parameters, chunk, self.rule(0), needed_places(parameters.item))]
        calls += [partial(_scores, self.structure, parameters, chunk, self.rule(level)) for level in usable]
        in_parallel(lambda call: call(), calls)

    def logliks(self, parameters: Parameters, level: int) -> np.ndarray:
        """[person]"""
        return self.map(_logliks, parameters, self.rule(level)).by_person

    def logliks_of(self, persons: np.ndarray, parameters: Parameters, level: int) -> np.ndarray:
        """Of some `persons` alone, in chunks of the same shape."""
        distinct, place = np.unique(persons if self._copy_of is None else self._copy_of[persons], return_inverse=True)
        some = Marginal(self.structure, by_person(self._data.take(np.isin(self._data.person, distinct)))[0])
        some._sizes = self._sizes
        return some.logliks(parameters, level)[place]

    def scores(self, parameters: Parameters, level: int) -> tuple[np.ndarray, np.ndarray]:
        """Log-likelihoods [person], and their gradients [person, flattened parameter]."""
        return self.map(_scores, parameters, self.rule(level)).by_person

    def gradient(self, parameters: Parameters, level: int) -> Gradient:
        loglik, scores = self.scores(parameters, level)
        return Gradient(loglik, scores.sum(0), lambda: scores)

    def curvature(self, parameters: Parameters, level: int, weights: np.ndarray | None = None) -> Output:
        """The Hessian in the flattened parameters as `total`, with `weights` [person]; see `curvature.curvature`."""
        places = needed_places(parameters.item)
        found = self.map(
            lambda *inputs: _curvature(*inputs, places), parameters, self.rule(level), self._counts(weights)
        )
        if places is None:
            return found
        n_others = len(found.total) - len(places)
        to_all = np.eye(n_others + parameters.item.size)[np.r_[:n_others, n_others + places]]
        return Output(
            jax.tree.map(lambda slopes: slopes @ to_all, found.by_person), None, to_all.T @ found.total @ to_all
        )

    def _counts(self, weights: np.ndarray | None) -> np.ndarray:
        """[distinct person]: the weight of all who gave just those rows."""
        if weights is None:
            return self._count
        return weights if self._copy_of is None else np.bincount(self._copy_of, weights)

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
