"""Each person's traits, changes and effects, given their answers to every subscale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from longirt.errors import LongirtError
from longirt.integration.moments import Moments
from longirt.integration.posterior.subscales import JointPersons
from longirt.model.parameters import Parameters
from longirt.model.subscales.stacking import alone, trait_parameters
from longirt.results.core.answer_values import answer_values
from longirt.results.core.fitted import Fitted
from longirt.results.core.uncertainty import CONFIDENCE
from longirt.results.persons.change import visit_pairs
from longirt.results.persons.over_draws import LEVEL, moment_columns, over_draws
from longirt.results.persons.person_effects import FixedPart, effect_table
from longirt.results.persons.traits import add_answers, on_input_rows, trait_scale
from longirt.results.subscales.tables import together

_COST = 8  # of the general route, against nested quadrature


def _of_trait(found: Moments, trait: int | np.ndarray) -> Moments:
    return Moments(*(moment[:, trait] for moment in found))


def traits(fit: Fitted, new: Any = None, *, t_scores: bool = False, confidence: float = CONFIDENCE) -> pd.DataFrame:
    """As for one trait, with each row once for each `trait`. A skipped subscale is predicted from the others."""
    scales = [trait_scale(part, "t_scores" if t_scores else "trait") for part in fit.subscales.values()]
    design = fit.design_for(new)
    values = [None] * len(scales)
    persons = JointPersons(fit.structure, fit.specification.data(design.rows))
    (found,) = over_draws(fit, lambda draw: [persons.at_rows(draw, list(values), LEVEL)], _COST)
    tables = {}
    for trait, (name, part) in enumerate(fit.subscales.items()):
        own = part.design_for(new)
        known = design.ever_answered[design.rows.person] & np.isin(design.position, own.position)
        columns = moment_columns(_of_trait(found, trait), confidence, *scales[trait])
        tables[name] = on_input_rows(design, {column: np.where(known, one, np.nan) for column, one in columns.items()})
        add_answers(tables[name], own)
    return together(tables)


def change(
    fit: Fitted,
    between: Sequence[Any] | None = None,
    amount: float = 0.0,
    *,
    of: str = "trait",
    new: Any = None,
    confidence: float = CONFIDENCE,
) -> pd.DataFrame:
    """As for one trait, with each person once for each `trait`."""
    pairs = visit_pairs(fit, between, amount, of, new)
    parts = fit.subscales
    values = [answer_values(part, of) for part in parts.values()]
    persons = JointPersons(fit.structure, pairs.data)
    (found,) = over_draws(fit, lambda draw: [persons.changes(draw, values, LEVEL)], _COST)
    ends = pairs.design.position[[pairs.start, pairs.end]]
    tables = {}
    for trait, (name, part) in enumerate(parts.items()):
        known = np.where(np.isin(ends, part.design_for(new).position).all(0), 1.0, np.nan)
        own = Moments(*(moment * known for moment in _of_trait(found, trait)))
        tables[name] = pairs.table(own, amount, trait_scale(part, of)[1], confidence)
    return together(tables).reset_index(drop=True)


def person_effects(fit: Fitted, *, confidence: float = CONFIDENCE) -> pd.DataFrame:
    """As for one trait, with a column `trait`."""
    parts = fit.subscales
    structure = fit.structure
    if not all(part.design.person_ids.equals(fit.design.person_ids) for part in parts.values()):
        raise LongirtError("Some persons have no row that every subscale can use. Use traits(), or fit.alone().")
    fixed = list(map(FixedPart, parts.values()))
    persons = JointPersons(structure, fit.specification.data(fit.design.rows))

    def given(draw: Parameters) -> list[Moments]:
        factors = []
        means = []
        for trait, predicted in enumerate(fixed):
            own = alone(structure, draw, trait)
            wide = trait_parameters(structure, draw, trait)
            spread = wide.spread[:, : wide.person_factor.shape[1] + 1]  # the visit's column plays no part
            factors.append(predicted.factors(own._replace(person_factor=wide.person_factor, spread=spread)))
            means.append(predicted.effects(own))
        deviation = persons.effects(draw, np.concatenate(factors, axis=1), LEVEL)
        return [deviation._replace(mean=deviation.mean + np.hstack(means)), deviation]

    found = over_draws(fit, given, _COST)
    trait_of_effect = np.repeat(list(parts), [len(part.recipe.person_names) for part in parts.values()])
    tables = {}
    for name, part in parts.items():
        own, deviation = (_of_trait(moments, trait_of_effect == name) for moments in found)
        tables[name] = effect_table(fit.design, part.recipe.person_names, own, deviation, confidence)
    return together(tables).reset_index(drop=True)
