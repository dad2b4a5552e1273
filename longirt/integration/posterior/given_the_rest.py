"""Each answer's distribution given all of the person's other answers, and how it moves with the item.

With posterior weights w, dividing by the answer's own probability takes it out: v is proportional to w / p(y). Then
P(c) = sum v p(c), and by Fisher's identity dP(y) / P(y) is the answer's share in the marginal likelihood's score.
"""

import jax
import jax.numpy as jnp
import numpy as np

from longirt.integration.points import Output, Points
from longirt.integration.posterior.likelihood import by_person_route
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Data, Predictor, Structure, cell_inputs

# The moves: of the item's offset, of its slope in proportion, and from there on of each of its own parameters.
SHIFT = 0
STRETCH = 1
OWN = 2
_LEVEL = 1


def given_the_rest(structure: Structure, parameters: Parameters, data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities [row, item, category] and their derivatives [row, item, category, move], for sorted rows.

    A continuous or count item has the density of its own answer in the place of every category.
    """
    return by_person_route(structure, data).map_points(_chances, parameters, _LEVEL).by_row


def _chances(structure: Structure, parameters: Parameters, data: Data, points: Points) -> Output:
    family = structure.family

    def of_answer(item: Array, item_design: Array, response: Array, at: Predictor, weight: Array) -> tuple:
        trait, offset, log_scale, own = cell_inputs(family, item, item_design, at)
        lasting = 0.0 if at.offset is None else at.offset
        still = jnp.zeros(OWN + len(own))

        def log_prob(move: Array, category: Array) -> Array:
            moved_offset = offset + move[SHIFT] + move[STRETCH] * lasting
            return family.log_prob(category, trait * (1 + move[STRETCH]), moved_offset, log_scale, own + move[OWN:])

        without = jax.nn.softmax(jnp.log(weight.clip(0)) - log_prob(still, response))
        chance = jax.value_and_grad(lambda move, category: without @ jnp.exp(log_prob(move, category)))
        answers = jnp.where(family.is_number(own), response, jnp.arange(family.n_categories(len(own))))
        return jax.lax.map(lambda category: chance(still, category), answers)

    habit_axis = Predictor(None, None, None, None if points.at.habit is None else 1)
    over_rows = jax.vmap(jax.vmap(of_answer, (0, None, 0, habit_axis, None)), (None, 0, 0, 0, 0))
    return Output(by_row=over_rows(parameters.item, data.item_design, data.response, points.at, points.weight))
