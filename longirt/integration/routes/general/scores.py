"""Any score model's W' V^-1 W and ln|V|, from the Gaussian conditional. Letters as in `cross_products`.

Each column of W is treated as if it were the scores. Then w' V^-1 w is its weighted sum of squares, less what the
person's normals explain of it.
"""

import jax
import jax.numpy as jnp

from longirt.integration.routes.general.conditional import Pseudo, conditional
from longirt.integration.routes.general.form import blocks_of, linear_form
from longirt.integration.routes.general.panel import Panel
from longirt.integration.routes.general.propagation import AtScale
from longirt.model.parameters import Array, Parameters
from longirt.model.predictor import Structure


def whitened_columns(structure: Structure, parameters: Parameters, panel: Panel) -> tuple[Array, Array, Array]:
    """Two arrays [column, any, person] whose cross-products differ by A, and ln|V| [person].

    The scores' column lacks the part that `parameters.coef` explains.
    """
    n_fixed = len(parameters.coef)
    no_scale = jnp.zeros(len(panel.persons))
    parameters = parameters._replace(group_effect=0 * parameters.group_effect)
    at = AtScale(structure, blocks_of(structure, parameters, panel), panel, no_scale)
    form = linear_form(structure, at.blocks, panel, no_scale)
    linear, precision = at.of_scores()

    def mean(values: Array) -> Array:
        moved = parameters._replace(
            coef=values[:n_fixed], group_effect=values[n_fixed:].reshape(parameters.group_effect.shape)
        )
        return linear_form(structure, blocks_of(structure, moved, panel), panel, no_scale).mean

    def explained(pull: Array) -> tuple[Array, Array]:
        given = conditional(form._replace(mean=0 * form.mean), Pseudo(pull, precision))
        return given.whitened_pull(), given.log_jacobian()

    columns = jax.vmap(mean)(jnp.eye(n_fixed + parameters.group_effect.size))
    pulls = jnp.concatenate([precision * columns, (linear - precision * form.mean)[None]])
    whitened, log_jacobian = jax.vmap(explained)(pulls)
    safe = jnp.where(precision > 0, precision, 1.0)
    scaled = (pulls * jax.lax.rsqrt(safe)).reshape(len(pulls), -1, len(panel.persons))
    return scaled, whitened, -2 * log_jacobian[0] - jnp.log(safe).sum((0, 1, 3))
