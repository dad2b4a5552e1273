"""The law of a person's standard normals when every factor is replaced by a Gaussian pseudo-observation.

With exp(linear * y - precision * y^2 / 2) for each argument y = mean + A x, the normals x have the precision
I + A' diag(precision) A. Visits meet each other only through the rest, and so do habits. Whichever are more are the
*inner* normals, a block diagonal that is eliminated first. The Schur complement on the *border* (the person's effects,
and the fewer kind) gets a Cholesky factor. Time is linear in the more numerous kind.

States that are carried over are always inner. They are eliminated from the last visit back, each passing what it knows
to the one before, and drawn forwards: the information form of Kalman's smoother, in which a state may be kept whole.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from longirt.integration.routes.general.form import Form, Normals
from longirt.integration.routes.general.recursions import backwards, following, forwards, over_visits, previous
from longirt.integration.routes.general.small_matrices import (
    congruent,
    cross_product,
    diagonal,
    identity,
    inverse_root,
    product,
    times,
    transposed,
    transposed_times,
)
from longirt.model.parameters import Array

_BLOCKS = (2,)  # the axis of the visits, or of the habits


class Pseudo(NamedTuple):
    linear: Array
    precision: Array

    def log_value(self, argument: Array) -> Array:
        return argument * (self.linear - self.precision * argument / 2)


class _Inner(NamedTuple):
    """A block's normals are root' (pull - coupling border + z) - feedback state, given the `state` before it.

    A block is a visit's states or one habit. Arrays are [normal, ..., block, person, 1].
    """

    root: Array  # lower triangular
    pull: Array
    coupling: Array
    feedback: Array | None = None
    transition: Array | None = None  # how the visit's states depend on those before


@dataclass(frozen=True)
class Conditional:
    """border = border_root' (border_pull + z), and then the inner normals."""

    form: Form
    habits_are_inner: bool
    border_root: Array  # [border, border, person, 1], lower triangular
    border_pull: Array  # [border, person, 1]
    inner: _Inner
    log_at_mean: Array  # [person]: of the pseudo-observations where all normals are zero

    def normals(self, standard: Normals) -> Normals:
        """The normals for `standard` values, which make them draws from this law if they are standard normal."""
        visit = standard.visit
        inner, outer = (standard.habit[None], _flat(visit)) if self.habits_are_inner else (visit, standard.habit)
        return self._completed(self.border_pull + jnp.concatenate([standard.person, outer]), self.inner.pull + inner)

    def _completed(self, border_pull: Array, inner_pull: Array) -> Normals:
        form = self.form
        border = transposed_times(self.border_root, border_pull)
        inner = transposed_times(self.inner.root, inner_pull - times(self.inner.coupling, border[:, None]))
        person, outer = jnp.split(border, [form.effects.shape[1]])
        if self.habits_are_inner:
            return Normals(person, outer.reshape(*form.state.shape[1:3], *outer.shape[1:]), inner[0])
        if form.keep is None:
            return Normals(person, inner, outer)
        states = forwards(times, self.inner.transition, form.fresh * inner)
        return Normals(person, inner - times(self.inner.feedback, previous(states)), outer, states)

    def log_jacobian(self) -> Array:
        """[person]: of `normals`."""
        return (jnp.log(diagonal(self.inner.root)).sum((0, 1)) + jnp.log(diagonal(self.border_root)).sum(0))[:, 0]

    def whitened_pull(self) -> Array:
        """[normal, person]: its sum of squares is what the normals explain."""
        return jnp.concatenate([self.border_pull, _flat(self.inner.pull)])[..., 0]

    def log_evidence(self) -> Array:
        """[person]: of the pseudo-observations, integrated over the normals."""
        return self.log_at_mean + (self.whitened_pull() ** 2).sum(0) / 2 + self.log_jacobian()

    def moments(self) -> tuple[Array, Array]:
        """Each argument's mean and variance."""
        form = self.form
        size = len(self.border_root)
        # The first point is the mean, and each other one a unit step in one normal of the border.
        steps = jnp.eye(size, size + 1, 1)[:, None] + self.border_pull * (first := jnp.arange(size + 1) == 0)
        moved = form.deviation(self._completed(steps, self.inner.pull * first))
        variance = (moved[..., 1:] ** 2).sum(-1, keepdims=True)
        if self.habits_are_inner:
            return form.mean + moved[..., :1], variance + (form.habit * self.inner.root[0, 0, :, None]) ** 2
        of_channels = congruent(form.state, self.state_covariance())
        return form.mean + moved[..., :1], variance + transposed_times(_pairs(form.weight), _flat(of_channels))

    def state_covariance(self) -> Array:
        """Given the border."""
        root = self.inner.root if self.form.fresh is None else self.inner.root * self.form.fresh
        new = cross_product(root, root)
        return new if self.form.keep is None else forwards(congruent, self.inner.transition, new)


def conditional(form: Form, pseudo: Pseudo) -> Conditional:
    precision = pseudo.precision
    pull = pseudo.linear - pseudo.precision * form.mean
    n_channels, n_states, n_visits = form.state.shape[:3]

    # What each visit says about the person's effects and its own states, through its channels.
    of_channels = times(_pairs(form.weight), precision).reshape(n_channels, n_channels, *precision.shape[1:])
    pulled = times(form.weight, pull)
    weighted = cross_product(form.state, of_channels)
    border = cross_product(product(of_channels, form.effects), form.effects, _BLOCKS)
    border_pull = transposed_times(form.effects, pulled).sum(1)
    own_pull = transposed_times(form.state, pulled)
    own = product(weighted, form.state)
    coupling = product(weighted, form.effects)

    habits_are_inner = form.habit is not None and form.keep is None and len(pull) > n_states * n_visits
    if form.habit is not None:
        by_channel = form.weight * form.habit * precision
        habit = (precision * form.habit**2).sum(1)
        habit_pull = (pull * form.habit).sum(1)
        with_effects = cross_product(form.effects, by_channel, _BLOCKS)
        with_states = cross_product(form.state, by_channel)
        if habits_are_inner:
            apart = jnp.eye(n_visits, dtype=own.dtype)[:, None, :, None, None] * own.swapaxes(1, 2)[:, :, :, None]
            visits = apart.reshape(n_states * n_visits, n_states * n_visits, *own.shape[3:])
            border = _bordered(border, _flat(coupling.swapaxes(1, 2)), visits)
            border_pull = jnp.concatenate([border_pull, _flat(own_pull)])
            coupling = jnp.concatenate([with_effects, _flat(with_states.swapaxes(1, 2))])[None]
            own = habit[None, None]
            own_pull = habit_pull[None]
        else:
            border = _bordered(border, transposed(with_effects), identity(habit[:, None]) * habit)
            border_pull = jnp.concatenate([border_pull, habit_pull])
            coupling = jnp.concatenate([coupling, with_states], axis=1)

    inner = _eliminated(own, own_pull, coupling) if form.keep is None else _filtered(form, own, own_pull, coupling)
    border += identity(border) - cross_product(inner.coupling, inner.coupling, _BLOCKS)
    root = inverse_root(border)
    border_pull = times(root, border_pull - transposed_times(inner.coupling, inner.pull).sum(1))
    return Conditional(form, habits_are_inner, root, border_pull, inner, pseudo.log_value(form.mean).sum((0, 1, 3)))


def _eliminated(precision: Array, pull: Array, coupling: Array) -> _Inner:
    root = inverse_root(identity(precision) + precision)
    return _Inner(root, times(root, pull), product(root, coupling))


def _filtered(form: Form, precision: Array, pull: Array, coupling: Array) -> _Inner:
    known = _known_precision(precision, form.keep, form.fresh)
    root, feedback, transition = _given_earlier(form.keep, form.fresh, known)
    columns = backwards(product, transition, jnp.concatenate([pull[:, None], coupling], axis=1))
    whitened = product(root * form.fresh, columns)
    return _Inner(root, whitened[:, 0], whitened[:, 1:], feedback, transition)


def _given_earlier(keep: Array, fresh: Array, known: Array) -> tuple[Array, Array, Array]:
    """The root, feedback and transition of visits whose states have the precision `known` from then on."""
    root = inverse_root(identity(known) + fresh[:, None] * known * fresh)
    feedback = cross_product(root, product(root * fresh, known * keep))
    return root, feedback, identity(known) * keep - fresh[:, None] * feedback


def _passed_back(keep: Array, fresh: Array, known: Array) -> Array:
    """The precision that this gives the states before."""
    return cross_product(_given_earlier(keep, fresh, known)[2], known * keep)


@jax.custom_jvp
def _known_precision(precision: Array, keep: Array, fresh: Array) -> Array:
    """K_j of each visit's states, from that visit and the later ones: Riccati's recursion."""
    return over_visits(_passed_back, (following(keep), following(fresh)), precision, reverse=True)


@_known_precision.defjvp
def _known_precision_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """dK_j = (its change with K_(j+1) held) + T_(j+1)' dK_(j+1) T_(j+1), for the transitions T."""
    _, keep, fresh = primals
    known = _known_precision(*primals)
    _, direct = jax.jvp(lambda own, keep, fresh: own + following(_passed_back(keep, fresh, known)), primals, tangents)
    return known, backwards(congruent, _given_earlier(keep, fresh, known)[2], direct)


def _pairs(weight: Array) -> Array:
    """[channel * channel, factor, ...]"""
    return _flat(weight[:, None] * weight)


def _flat(values: Array) -> Array:
    """With the first two axes as one."""
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


def _bordered(matrix: Array, below: Array, corner: Array) -> Array:
    return jnp.concatenate([jnp.concatenate([matrix, transposed(below)], 1), jnp.concatenate([below, corner], 1)])
