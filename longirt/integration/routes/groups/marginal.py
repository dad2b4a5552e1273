"""The likelihood with the groups' effects b = F u integrated out, where u is standard normal.

Given b, persons are independent and any route integrates each of them. That leaves a log-likelihood l(b) which is close
to a quadratic, with the precision H. So u gets the normal law q that maximises (Opper and Archambeau 2009)

    E_q[l(F u)] - KL(q, prior):    covariance (I + F'HF)^-1, and mean F' E_q[gradient of l], with H = -E_q[Hessian].

This is Laplace's approximation with expectations in place of values at the mode. Since q is at a maximum, the gradient
in the other parameters is just the expected score, and needs no third derivative.

A person depends on b through a few sums (see `local`), so three Gauss-Hermite nodes along each give the expectations.
All persons are moved at once, which takes 3 evaluations for sites' intercepts and 5 with slopes, however many sites.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import orth

from longirt.integration.points import Output
from longirt.integration.routes.general.marginal import GeneralMarginal, Sampled
from longirt.integration.routes.groups.local import GroupEffects
from longirt.integration.routes.nested.marginal import Gradient, Marginal
from longirt.integration.routes.nested.walk import Walk
from longirt.model.layout import Layout
from longirt.model.parameters import Parameters, flatten, unflatten
from longirt.model.predictor import Data

_NODE = np.sqrt(3.0)
_LEAST_VARIANCE = 1e-5  # in the trait's unit: keeps the nodes apart where a group's variance is zero
_NEAR = 0.3  # how far q may move, in its SDs or as a share of its variances, for an expansion to hold
_MOST_EXPANSIONS = 25
_STEP = 0.01  # of the gradient's differences, in standard errors given the other parameters
_MOST_DIFFERENCES = 24  # with more parameters than these, the route's own Hessian serves for most of the items'
_LEVEL_DIRECTIONS = 4  # of the items' parameters: those that the groups' effects can stand in for most


class Quadratic(NamedTuple):
    """l(b) = pull'b - b'Hb / 2, and how the pull follows the flattened parameters."""

    about: np.ndarray  # [parameter]
    pull: np.ndarray  # [place]
    precision: sparse.csr_array  # H
    pull_slopes: np.ndarray  # [place, parameter]: C


class Normal:
    """The law of the effects under a quadratic log-likelihood."""

    def __init__(self, factor: sparse.csr_array, pull: np.ndarray, precision: sparse.csr_array) -> None:
        self.factor = factor
        self.precision = precision
        information = np.eye(len(pull)) + (factor.T @ precision @ factor).toarray()
        self.log_determinant = 2 * np.log(np.diag(np.linalg.cholesky(information))).sum()
        self.standard_covariance = np.linalg.inv(information)
        self.standard_mean = self.standard_covariance @ (factor.T @ pull)
        self.mean = factor @ self.standard_mean
        self.covariance = factor @ (factor @ self.standard_covariance).T
        self.gradient = pull - precision @ self.mean  # of l at the mean

    @property
    def divergence(self) -> float:
        """Kullback and Leibler's, from the prior."""
        squares = self.standard_mean @ self.standard_mean + self.standard_covariance.trace()
        return (squares - len(self.mean) + self.log_determinant) / 2

    @cached_property
    def marginal_precision(self) -> np.ndarray:
        """P = H - H covariance H: of the groups' observed levels, with their effects integrated out."""
        return self.precision.toarray() - self.precision @ (self.precision @ self.covariance).T

    def net(self, slopes: np.ndarray) -> np.ndarray:
        """What is left of changes in the pull [place, ...] in `gradient`, once the mean has followed them."""
        return slopes - self.precision @ (self.covariance @ slopes)


class Expansion(NamedTuple):
    """The persons' log-likelihoods, expanded about one law of the effects, and the better law that follows."""

    parameters: Parameters
    level: int
    quadratic: Quadratic
    law: Normal
    loglik: np.ndarray  # [person]: with the divergence shared out
    scores: np.ndarray  # [person, parameter]: a level's score in the factor is with one of its persons
    local_scores: np.ndarray  # [person, rank]
    log_precision_slopes: np.ndarray  # [parameter]: how H grows as a whole
    centre: np.ndarray  # [place]: the first law's mean
    moved: float  # from the one law to the other
    route: Marginal | GeneralMarginal  # its group effects are 1 for the first law's mean, and then its normals
    to_local: np.ndarray  # [person, rank, rank]: from gradients in those normals
    at_mean: np.ndarray  # [person]: the route's log-likelihoods where they are zero


class OverGroups:
    """Its parameters have no rows of group effects. The law from one call starts the search in the next."""

    def __init__(self, route_for: Callable[[Data], Marginal | GeneralMarginal], data: Data, layout: Layout) -> None:
        """`layout` is the model's, with the effects in it."""
        is_free = unflatten(layout.weight.any(1), layout.shapes)
        self.effects = GroupEffects(data, np.flatnonzero(is_free.group_effect))
        self.shapes = layout.shapes._replace(group_effect=(0, self.effects.n_effects))
        self.is_free = flatten(is_free._replace(group_effect=is_free.group_effect[:0]))
        self.index = unflatten(np.arange(len(self.is_free)), self.shapes)
        self.n_persons = int(data.person[-1]) + 1
        route = route_for(data)
        self.top_level = route.top_level
        self.is_sampled = isinstance(route, GeneralMarginal)
        self._route_for = route_for
        self._data = data._replace(group_level=np.zeros((len(data.person), 1 + self.effects.rank), np.int32))
        self._unit = float(layout.unit)
        self._inserted = self.index.group_factor.max() + 1 + np.arange(1 + self.effects.rank)
        self._last: Expansion | None = None

    def prepare(self, parameters: Parameters, levels: tuple[int, ...]) -> None:
        """Small models never need the route's curvature, so nothing is compiled ahead."""

    def gradient(self, parameters: Parameters, level: int) -> Gradient:
        try:
            found = self.expansion(parameters, level)
        except np.linalg.LinAlgError:  # far from the maximum, l can curve the wrong way by more than the prior holds
            nothing = np.zeros((self.n_persons, len(self.is_free)))
            return Gradient(np.full(self.n_persons, -np.inf), nothing[0], lambda: nothing)
        return Gradient(found.loglik, found.scores.sum(0), lambda: found.scores, lambda: self._steering(found))

    def refined(self, parameters: Parameters, level: int = 0) -> Iterator[np.ndarray]:
        """Finer rules are applied at the effects' mean alone."""
        found = self.expansion(parameters, max(level - 1, 0))
        return (found.loglik + fine - found.at_mean for fine in found.route.refined(self._at(parameters), level))

    def sampled(self, parameters: Parameters, is_enough: Callable[[Sampled], bool]) -> Sampled:
        """What importance sampling adds at the effects' mean."""
        found = self.expansion(parameters, 0)
        assert isinstance(found.route, GeneralMarginal)
        centre = self._at(parameters)
        approximate = found.route.scores(centre, 0)[1]

        def whole(added: Sampled) -> Sampled:
            scores, noise = (
                self._efficient(found, own, (found.to_local @ by_normal[..., None])[..., 0])
                for own, by_normal in map(self._split, (added.scores - approximate, added.score_noise))
            )
            return Sampled(found.loglik + added.loglik - found.at_mean, found.scores + scores, added.variance, noise)

        return whole(found.route.sampled(centre, lambda added: is_enough(whole(added))))

    def expansion(self, parameters: Parameters, level: int, tolerance: float = _NEAR) -> Expansion:
        """Renewed until the law that it gives is within `tolerance` of the one that it was made about."""
        last = self._last
        if last is not None and last.level == level and last.moved < tolerance and last.parameters is parameters:
            return last
        last = self._expand(parameters, level, last)
        for _ in range(_MOST_EXPANSIONS):
            if last.moved < tolerance:
                break
            last = self._expand(parameters, level, last)
        self._last = last
        return last

    def _at(self, parameters: Parameters, normals: np.ndarray | float = 0.0) -> Parameters:
        return parameters._replace(group_effect=np.r_[1.0, normals + np.zeros(self.effects.rank)][None])

    def _split(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The route's scores in our parameters, and in the normals."""
        return np.delete(scores, self._inserted, axis=-1), scores[..., self._inserted[1:]]

    def _expand(
        self, parameters: Parameters, level: int, last: Expansion | None, *, is_step: bool = False
    ) -> Expansion:
        """`is_step` is for a difference from `last`, which must be on the same rule."""
        effects = self.effects
        flat = flatten(parameters)
        factor = effects.at_every_level(parameters.group_factor)
        start, covariance = self._guess(factor, flat, last)
        floor = _LEAST_VARIANCE * self._unit**2 * np.eye(effects.rank)
        root = np.linalg.cholesky(effects.local_covariance(covariance) + floor)
        to_normals = np.linalg.inv(root)
        design = effects.by_row(effects.design, np.concatenate([effects.local(start)[..., None], root], axis=-1))
        route = self._route_for(self._data._replace(group_design=design))
        if isinstance(route, Walk) and route.structure.has_scale:
            if last is not None and isinstance(last.route, Walk):
                route.take_scale_nodes(last.route, hold=is_step)
            route.hold_scale_nodes(self._at(parameters), level)

        def values(level: int, normals: np.ndarray | float = 0.0) -> np.ndarray:
            """[person, the log-likelihood and then the route's scores]"""
            return np.column_stack(route.scores(self._at(parameters, normals), level))

        # The differences are a small part of the whole, so a coarser rule serves for them.
        centre = values(level)
        coarse = max(level - 1, 0)
        middle = centre if coarse == level else values(coarse)
        nodes = _NODE * np.eye(effects.rank)
        above, below = (np.stack([values(coarse, node) for node in side], axis=1) for side in (nodes, -nodes))
        if not all(np.isfinite(part).all() for part in (centre, above, below)):
            raise np.linalg.LinAlgError("the log-likelihood is not finite")
        first = (above - below) / (2 * _NODE)  # [person, normal, value]
        second = (above + below - 2 * middle[:, None]) / _NODE**2
        expected = centre + second.sum(1) / 2
        scores, gradient = self._split(expected[:, 1:])
        slopes, hessian = self._split(first[..., 1:])
        precision = -(hessian + hessian.mT) / 2
        score_curvature = self._split(second[..., 1:])[0]

        whole = effects.summed_precision(to_normals.mT @ precision @ to_normals)
        pull = effects.summed(to_normals.mT @ gradient[..., None])[:, 0] + whole @ start
        law = Normal(factor, pull, whole)

        # The expectations under the new law, to second order.
        shift = to_normals @ effects.local(law.mean - start)[..., None]
        widening = to_normals @ effects.local_covariance(law.covariance) @ to_normals.mT - np.eye(effects.rank)
        remaining = gradient[..., None] - precision @ shift
        gained = ((gradient[..., None] + remaining) * shift).sum((1, 2)) - (precision * widening).sum((1, 2))
        scores += (slopes * shift + score_curvature * np.diagonal(widening, 0, 1, 2)[..., None] / 2).sum(1)
        self._add_factor_scores(scores, law)
        change = widening + to_normals @ floor @ to_normals.mT
        return Expansion(
            parameters=parameters,
            level=level,
            quadratic=Quadratic(flat, pull, whole, effects.summed(to_normals.mT @ slopes)),
            law=law,
            loglik=expected[:, 0] + gained / 2 - law.divergence / self.n_persons,
            scores=scores,
            local_scores=(to_normals.mT @ remaining)[..., 0],
            log_precision_slopes=-score_curvature.sum((0, 1)) / np.trace(precision, 0, 1, 2).sum(),
            centre=start,
            moved=max(np.abs(shift).max(), np.abs(change).max()),
            route=route,
            to_local=to_normals.mT,
            at_mean=centre[:, 0],
        )

    def _guess(self, factor: sparse.csr_array, flat: np.ndarray, last: Expansion | None) -> tuple[np.ndarray, ...]:
        """The effects' mean and covariance. Newton's steps overshoot where answers pile up at one end."""
        if last is None:
            return np.zeros(factor.shape[0]), (factor @ factor.T).toarray()
        about, pull, precision, slopes = last.quadratic
        law = Normal(factor, pull + slopes @ (flat - about), precision)
        return law.mean.clip(last.centre - self._unit, last.centre + self._unit), law.covariance

    def _add_factor_scores(self, scores: np.ndarray, law: Normal) -> None:
        """(g g' - P) F, summed over the levels, with the gradient g and P as in `Normal`."""
        effects = self.effects
        rows, columns = effects.same_level
        by_pair = law.gradient[rows] * law.standard_mean[columns]
        by_pair -= (law.precision @ (law.factor @ law.standard_covariance))[rows, columns]
        places = self.index.group_factor[effects.effect[rows], effects.effect[columns]]
        np.add.at(scores, (effects.member[rows], places), by_pair)

    def mean_slopes(self, found: Expansion) -> np.ndarray:
        """[place, parameter]: how the effects' mean follows the parameters."""
        law = found.law
        effects = self.effects
        slopes = law.covariance @ found.quadratic.pull_slopes
        for place, unit in zip(self.index.group_factor.ravel(), np.eye(effects.n_effects**2), strict=True):
            if self.is_free[place]:
                move = effects.at_every_level(unit.reshape(effects.n_effects, -1))
                direct = move @ law.standard_mean + law.factor @ (move.T @ law.gradient)
                slopes[:, place] = direct - law.covariance @ (law.precision @ direct)
        return slopes

    def efficient_scores(self, found: Expansion) -> np.ndarray:
        """[person, parameter]: each person's influence, less what their groups' effects take up. None in the factor."""
        scores = self._efficient(found, found.scores, found.local_scores)
        scores[:, self.index.group_factor] = 0.0
        return scores

    def _efficient(self, found: Expansion, scores: np.ndarray, local_scores: np.ndarray) -> np.ndarray:
        return scores + (local_scores[..., None] * self.effects.local(self.mean_slopes(found))).sum(1)

    def between_groups(self, found: Expansion) -> np.ndarray:
        """[parameter, parameter]: the variance that the groups' effects add to the sum of the efficient scores."""
        moves = found.law.factor.T @ found.law.net(found.quadratic.pull_slopes)
        return moves.T @ moves

    def variance_information(self, found: Expansion, directions: np.ndarray) -> np.ndarray:
        """Fisher's, for changes [direction, effect, effect] in the covariance F F': tr(P E_j P E_k) / 2."""
        products = [self.effects.at_every_level(change) @ found.law.marginal_precision for change in directions]
        return np.array([[np.vdot(left, right.T) / 2 for right in products] for left in products])

    def _steering(self, found: Expansion) -> np.ndarray:
        """A rough information, from what is at hand. A growth of H acts as the same growth of the covariance F F'."""
        law = found.law
        factor = found.parameters.group_factor
        growth = found.log_precision_slopes / 2
        slopes = found.quadratic.pull_slopes - np.outer(law.gradient - law.precision @ law.mean, growth)
        moves = self.effects.local(law.covariance @ slopes - np.outer(law.mean, growth))
        scores = found.scores + (found.local_scores[..., None] * moves).sum(1)
        scores[:, self.index.group_factor] = 0.0
        scores -= scores.mean(0)
        between = law.factor.T @ law.net(slopes)
        changes = np.outer(factor, growth)
        changes[np.arange(factor.size), self.index.group_factor.ravel()] += 1
        is_free = self.is_free[self.index.group_factor.ravel()]
        halves = np.eye(factor.size)[is_free].reshape(-1, *factor.shape) @ factor.T
        by_factor = changes[is_free].T @ self.variance_information(found, halves + halves.mT) @ changes[is_free]
        return scores.T @ scores + between.T @ between + by_factor

    def curvature(self, parameters: Parameters, level: int) -> Output:
        """By differences of the gradient.

        A common shift of the items is known far better given the effects than without them. The route's Hessian less
        the effects' part is then a small difference of large numbers, so it is trusted only in other directions.
        """
        flat = flatten(parameters)
        found = self._expand(parameters, level, self.expansion(parameters, level), is_step=True)
        hessian = np.zeros((len(flat), len(flat)))
        directions = np.eye(len(flat))[:, self.is_free]
        if self.is_free.sum() > _MOST_DIFFERENCES:
            hessian, directions = self._rough_curvature(found)
        given_effects = found.scores @ directions
        steps = _STEP / np.sqrt((given_effects**2).sum(0) + self._unit**-2)

        def gradient(move: np.ndarray) -> np.ndarray:
            return self._expand(unflatten(flat + move, self.shapes), level, found, is_step=True).scores.sum(0)

        at_start = gradient(0 * flat)
        moved = np.array([gradient(step * along) - at_start for step, along in zip(steps, directions.T, strict=True)])
        columns = moved.T / steps
        across = np.eye(len(flat)) - directions @ directions.T
        hessian = across @ hessian @ across + (np.eye(len(flat)) + across) @ columns @ directions.T
        return Output(total=(hessian + hessian.T) / 2)

    def _rough_curvature(self, found: Expansion) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian for a fixed law of the effects' errors, and orthonormal directions in which that matters."""
        whole = found.route.curvature(self._at(found.parameters), found.level).total
        given_effects = self._split(self._split(whole)[0].T)[0]
        slopes = found.quadratic.pull_slopes
        taken_up = slopes.T @ found.law.covariance @ slopes
        is_item = np.isin(np.arange(len(whole) - len(self._inserted)), self.index.item)
        items = np.flatnonzero(self.is_free & is_item)
        others = np.flatnonzero(self.is_free & ~is_item)
        values, vectors = np.linalg.eigh(-given_effects[np.ix_(items, items)])
        root = vectors / np.sqrt(np.abs(values) + 1.0)
        levels = root @ np.linalg.eigh(root.T @ taken_up[np.ix_(items, items)] @ root)[1][:, -_LEVEL_DIRECTIONS:]
        directions = np.eye(len(is_item))[:, others]
        directions[items] = root @ root.T @ given_effects[np.ix_(items, others)]  # the items follow, as at a maximum
        by_items = np.zeros((len(is_item), levels.shape[1]))
        by_items[items] = levels / np.linalg.norm(levels, axis=0)
        return given_effects + taken_up, orth(np.hstack([directions, by_items]))
