"""A fit as named arrays and a JSON record, and back.

Every released format must open for ever, so the stored names are spelled out here. Format 1 is 0.1.0's and 0.2.0's.
"""

import json
import os
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from longirt.data.writing import checked_target, write_file
from longirt.engines.estimate import Clustering, Estimate, Satterthwaite
from longirt.errors import LongirtError
from longirt.formula.design import Design
from longirt.formula.recipe import Recipe
from longirt.model.heterogeneity import Arms
from longirt.model.item_family import family_of
from longirt.model.options import Options
from longirt.model.parameters import Parameters, absent_terms
from longirt.model.predictor import Structure
from longirt.model.scaling import Scaling
from longirt.model.specification import Specification
from longirt.model.subscales.joined import joint_design, joint_specification
from longirt.results.core.datatree import sampled_groups
from longirt.results.core.fitted import Fitted, Sizes
from longirt.results.storage.stored_file import may_hold_a_fit, netcdf_bytes, read_parts
from longirt.results.storage.stored_options import options_from_json, options_to_json
from longirt.results.storage.stored_table import Arrays, pack_table, unpack_table
from longirt.results.storage.without_data import ranges_from_whitening, without_data

FORMAT_VERSION = 2

_PARAMETERS = (
    *("coef", "person_factor", "visit_sd", "group_factor", "group_effect"),
    *("scale_coef", "scale_sd", "habit_sd", "spread", "item"),
    *("period_sd", "testlet_sd", "serial", "visit_scale_coef", "visit_scale_sd", "visit_scale_link"),
)
_SCALING = ("fixed", "person", "group", "item", "scale", "spread", "visit_scale", "gap")
_ARMS = ("fixed", "person_design", "serial_design", "duration")
_CLUSTERING = ("coordinates", "variance")
_SATTERTHWAITE = ("covariance", "slopes")
_STRUCTURE = (
    *("effects_on_offset", "has_visit_term", "has_scale", "has_habits", "n_periods", "n_testlets"),
    *("has_serial", "serial_within", "has_visit_scale", "visit_scale_varies"),
)
_SPECIFICATION = ("name", "has_intercept", "has_residual", "testlets")
_SIZES = ("persons", "rows", "responses")
_ESTIMATE = ("method", "n_chains", "n_parameters", "converged", "robust")
_ESTIMATE_NUMBERS = ("loglik", "integration_error", "degrees_of_freedom", "widening", "tail_scale")
_DAMAGE = (OSError, LookupError, TypeError, ValueError, AttributeError, RuntimeError, AssertionError, MemoryError)


def save(fit: Fitted, path: str | os.PathLike[str], *, data: bool = True, groups: bool = False) -> None:
    """Write the fit to one NetCDF file, which `longirt.load` opens, and in which xarray and ArviZ find the posterior.

    Args:
        path: A name such as `fit.nc`. An earlier fit there is replaced, and any other file is refused.
        data: Keep the table's ids, covariates and responses. Without them the file holds no person's id and no row,
            and can still be summarised and score new persons.
        groups: With `data=False`, keep the labels and effects of sites and other groupings all the same.
    """
    target = checked_target(path, may_hold_a_fit, "a fit", "fit.nc")
    write_file(target, fit_bytes(fit, data=data, groups=groups))


def fit_bytes(fit: Fitted, *, data: bool = True, groups: bool = False) -> bytes:
    """The content of the file that `save` writes."""
    fit = fit if data else without_data(fit, groups=groups)
    record, parts = _packed(fit)
    for number, (name, part) in enumerate(fit.subscales.items()):
        record.setdefault("traits", {})[name], own = _packed(part)
        parts |= {f"trait{number}_{label}": arrays for label, arrays in own.items()}
    text = json.dumps(record, default=lambda number: number.item())
    parts["record"] = {"json": np.frombuffer(text.encode(), np.uint8)}
    attributes = {"longirt_version": version("longirt"), "method": fit.method, "formula": fit.recipe.formula}
    return netcdf_bytes(fit.posterior.assign_attrs(attributes), sampled_groups(fit), parts, FORMAT_VERSION)


def _without_traits_own(fit: Fitted) -> Options:
    """Each trait saves its own anchors, in the form that its items give them."""
    return replace(fit.options, anchors=None) if fit.subscales else fit.options


def _packed(fit: Fitted) -> tuple[dict[str, Any], dict[str, Arrays]]:
    specification = fit.specification
    estimate = fit.estimate
    record: dict[str, Any] = {
        "recipe": fit.recipe.to_dict(),
        "options": options_to_json(_without_traits_own(fit), fit.recipe.coding),
        "specification": _named(specification, _SPECIFICATION),
        "structure": _named(specification.structure, _STRUCTURE),
        "estimate": _named(estimate, _ESTIMATE),
        "sizes": _named(fit.sizes, _SIZES),
        "priors": fit.priors,
        "notes": fit.notes,
        "ranges": fit.stored_ranges,
    }
    parts = {
        "draws": _named(estimate.draws, _PARAMETERS),
        "point": _named(estimate.point, _PARAMETERS),
        "scaling": _named(specification.scaling, _SCALING),
        "estimate": _named(estimate, _ESTIMATE_NUMBERS),
        "entries": estimate.entries,
        "statistics": estimate.statistics,
        "satterthwaite": _named(estimate.satterthwaite, _SATTERTHWAITE) if estimate.satterthwaite else {},
    }
    if estimate.clustering is not None:
        parts["clustering"] = _named(estimate.clustering, _CLUSTERING)
    if specification.arms is not None:
        record["arms"] = specification.arms.labels
        parts["arms"] = _named(specification.arms, _ARMS)
    if (design := fit.stored_design) is not None and not fit.subscales:
        record["table"], parts["table"] = pack_table(design.frame, fit.recipe.items)
        record["left_out"], parts["left_out"] = pack_table(design.left_out)
        record["design_notes"] = design.notes
    return record, parts


def read_fit(path: str | os.PathLike[str]) -> Fitted:
    """The reverse of `save`. The formula is parsed and checked again, and nothing in the file is run."""
    file = _checked_path(path)
    try:
        parts = read_parts(file, FORMAT_VERSION)
        record = json.loads(parts["record"]["json"].tobytes())
        if "spread" not in parts["scaling"]:
            _upgrade_format_1(record, parts)
        return _of_several(record, parts) if "traits" in record else _fitted(record, parts)
    except LongirtError:
        raise
    except _DAMAGE as error:
        raise LongirtError(
            f"{str(file)!r} is not a whole longirt fit: it is cut short, damaged or of another kind ({error}). "
            "Open a file that Fit.save wrote, or copy this one again."
        ) from error


def _named(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(source, name)) is not None}


def _checked_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(file := Path(path).expanduser()):
        raise LongirtError(f"There is no file {str(path)[:200]!r}. Give the path of a fit that Fit.save wrote.")
    return file


def _upgrade_format_1(record: dict[str, Any], parts: dict[str, Arrays]) -> None:
    """Releases up to 0.2.0 fitted the formula alone."""
    record["options"]["heterogeneity"] = False
    parts["scaling"]["spread"] = parts["scaling"]["fixed"][:, :0]
    for parameters in (parts["draws"], parts["point"]):
        parameters["habit_sd"] = np.zeros((*parameters["visit_sd"].shape, 0))
        parameters["spread"] = np.zeros((*parameters["visit_sd"].shape, 0, parameters["person_factor"].shape[-1] + 1))
        parameters |= absent_terms(parameters["item"].shape[-2], parameters["visit_sd"].shape)


def _fitted(record: dict[str, Any], parts: dict[str, Arrays]) -> Fitted:
    recipe = Recipe.from_dict(record["recipe"])
    options = options_from_json(record["options"], recipe.coding)
    specification = _specification(record, recipe, options, parts)
    fit = Fitted(
        specification=specification,
        estimate=_estimate(record["estimate"], parts, record["sizes"]["persons"]),
        options=options,
        stored_design=_design(record, recipe, parts) if "table" in record else None,
        group_levels=tuple(group.index for group in recipe.groups),
        sizes=Sizes(**record["sizes"]),
        priors=record["priors"],
        notes=tuple(record["notes"]),
        stored_ranges={} if "table" in record else _ranges(record, specification),
    )
    if fit.stored_design is not None and fit.design.answered.sum() != fit.sizes.rows:
        raise ValueError("its table is not the one that was fitted")
    fit.quantities(fit.estimate.draws)  # fails now if the arrays do not fit the formula
    return fit


def _of_several(record: dict[str, Any], parts: dict[str, Arrays]) -> Fitted:
    subscales = {}
    for number, (name, own) in enumerate(record["traits"].items()):
        prefix = f"trait{number}_"
        subscales[name] = _fitted(
            own, {label.removeprefix(prefix): parts[label] for label in parts if label.startswith(prefix)}
        )
    first, *_ = fits = list(subscales.values())
    shapes = [Parameters(*map(np.shape, part.estimate.point)) for part in fits]
    specifications = {name: part.specification for name, part in subscales.items()}
    specification = joint_specification(record["recipe"]["formula"], specifications, shapes)
    fit = replace(
        first,
        specification=specification,
        estimate=_estimate(record["estimate"], parts, record["sizes"]["persons"]),
        options=options_from_json(record["options"]),
        stored_design=first.stored_design and joint_design(specification.recipe, [part.design for part in fits]),
        sizes=Sizes(**record["sizes"]),
        priors=record["priors"],
        notes=tuple(record["notes"]),
        subscales=subscales,
    )
    fit.quantities(fit.estimate.draws)  # fails now if the arrays do not fit the formula
    return fit


def _ranges(record: dict[str, Any], specification: Specification) -> dict[str, tuple[float, float]]:
    if "ranges" not in record:
        return ranges_from_whitening(specification)
    return {name: (float(low), float(high)) for name, (low, high) in record["ranges"].items()}


def _specification(record: dict[str, Any], recipe: Recipe, options: Options, parts: dict[str, Arrays]) -> Specification:
    structure = Structure(family_of(recipe, options), **record["structure"])
    arms = Arms(tuple(record["arms"]), **parts["arms"]) if "arms" in record else None
    scaling = Scaling(**parts["scaling"])
    named = record["specification"] | {"testlets": tuple(record["specification"].get("testlets", ()))}
    return Specification(recipe=recipe, structure=structure, scaling=scaling, arms=arms, **named)


def _estimate(record: dict[str, Any], parts: dict[str, Arrays], n_persons: int) -> Estimate:
    numbers: dict[str, Any] = {name: array if array.ndim else float(array) for name, array in parts["estimate"].items()}
    return Estimate(
        draws=Parameters(**parts["draws"]),
        point=Parameters(**parts["point"]),
        entries=parts["entries"],
        statistics=parts.get("statistics", {}),
        clustering=Clustering(**parts["clustering"], n_persons=n_persons) if "clustering" in parts else None,
        satterthwaite=Satterthwaite(**parts["satterthwaite"]) if "satterthwaite" in parts else None,
        **record,
        **numbers,
    )


def _design(record: dict[str, Any], recipe: Recipe, parts: dict[str, Arrays]) -> Design:
    frame = unpack_table(record["table"], parts["table"])
    left_out = unpack_table(record["left_out"], parts["left_out"])
    return replace(
        Design.from_recipe(recipe, frame, warn=False), left_out=left_out, notes=tuple(record["design_notes"])
    )
