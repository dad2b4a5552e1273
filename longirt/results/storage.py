"""A fit as one NetCDF file. The root group is the labelled posterior, and the group `longirt` is what loading reads.

Every released format must open for ever, so the stored names are spelled out here. A new field is optional on reading.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from longirt.data.writing import atomic_path
from longirt.engines.estimate import Estimate, Satterthwaite
from longirt.errors import LongirtError
from longirt.formula.design import Design
from longirt.formula.recipe import Recipe
from longirt.model.named import MODELS
from longirt.model.options import Options
from longirt.model.parameters import Parameters
from longirt.model.predictor import Structure
from longirt.model.scaling import Scaling
from longirt.model.specification import Specification
from longirt.results.fitted import Fitted, Sizes
from longirt.results.stored_options import options_from_json, options_to_json
from longirt.results.stored_table import Arrays, pack_table, unpack_table

FORMAT_VERSION = 1

_GROUP = "longirt"
_PARAMETERS = ("coef", "person_factor", "visit_sd", "group_factor", "group_effect", "scale_coef", "scale_sd", "item")
_SCALING = ("fixed", "person", "group", "item", "scale")
_SATTERTHWAITE = ("covariance", "slopes")
_STRUCTURE = ("effects_on_offset", "has_visit_term", "has_scale")
_SPECIFICATION = ("name", "has_intercept", "has_residual")
_SIZES = ("persons", "rows", "responses")
_ESTIMATE = ("method", "n_chains", "n_parameters", "converged", "robust")
_ESTIMATE_NUMBERS = ("loglik", "integration_error", "degrees_of_freedom", "widening", "tail_scale")
_DAMAGE = (OSError, LookupError, TypeError, ValueError, AttributeError, RuntimeError, AssertionError, MemoryError)


def save(fit: Fitted, path: str | os.PathLike[str], *, data: bool = True) -> None:
    """Write the fit to one NetCDF file, which `longirt.load` opens and `xarray.open_dataset` shows the posterior of.

    The file holds the table's ids, covariates and responses. With `data=False` it holds no person's id and no row,
    and can still be summarised and score new persons.
    """
    specification, estimate = fit.specification, fit.estimate
    record = {
        "recipe": fit.recipe.to_dict(),
        "options": options_to_json(fit.options),
        "specification": _named(specification, _SPECIFICATION),
        "structure": _named(specification.structure, _STRUCTURE),
        "estimate": _named(estimate, _ESTIMATE),
        "sizes": _named(fit.sizes, _SIZES),
        "priors": fit.priors,
        "notes": fit.notes,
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
    if data and (design := fit.stored_design) is not None:
        record["table"], parts["table"] = pack_table(design.frame, fit.recipe.items)
        record["left_out"], parts["left_out"] = pack_table(design.left_out)
        record["design_notes"] = design.notes
    text = json.dumps(record, default=lambda number: number.item())
    parts["record"] = {"json": np.frombuffer(text.encode(), np.uint8)}
    attributes = {"longirt_format": FORMAT_VERSION, "longirt_version": version("longirt"), "method": fit.method}
    _write(path, fit.posterior.assign_attrs(attributes, formula=fit.recipe.formula), parts)


def read_fit(path: str | os.PathLike[str]) -> Fitted:
    """The reverse of `save`. The formula is parsed and checked again, and nothing in the file is run."""
    file = _checked_path(path)
    try:
        parts = _read(file)
        return _fitted(json.loads(parts["record"]["json"].tobytes()), parts)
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


def _write(path: Any, posterior: xr.Dataset, parts: Mapping[str, Arrays]) -> None:
    arrays = {f"{part}.{name}": np.asarray(array) for part, named in parts.items() for name, array in named.items()}
    own = xr.Dataset({name: ([f"{name}.axis{n}" for n in range(array.ndim)], array) for name, array in arrays.items()})
    with atomic_path(path) as temporary:
        posterior.to_netcdf(temporary, engine="h5netcdf", encoding=_checksums(posterior))
        own.to_netcdf(temporary, mode="a", group=_GROUP, engine="h5netcdf", encoding=_checksums(own))


def _checksums(dataset: xr.Dataset) -> dict[Any, dict[str, bool]]:
    """With these, a changed byte is an error and not a changed number. Draws do not compress; codes do."""
    arrays = {name: array for name, array in dataset.items() if array.ndim and array.size}
    return {name: {"fletcher32": True, "zlib": array.dtype.kind != "f"} for name, array in arrays.items()}


def _read(file: Path) -> dict[str, Arrays]:
    with xr.open_dataset(file, engine="h5netcdf", decode_cf=False, phony_dims="sort") as root:
        found = root.attrs["longirt_format"]
    if found > FORMAT_VERSION:
        raise LongirtError(
            f"{str(file)!r} has format {found}, and this longirt reads formats up to {FORMAT_VERSION}. Upgrade longirt."
        )
    parts: dict[str, Arrays] = {}
    for label, array in xr.load_dataset(file, engine="h5netcdf", group=_GROUP).items():
        part, name = str(label).split(".", 1)
        parts.setdefault(part, {})[name] = array.to_numpy()
    return parts


def _fitted(record: dict[str, Any], parts: dict[str, Arrays]) -> Fitted:
    recipe, options = Recipe.from_dict(record["recipe"]), options_from_json(record["options"])
    fit = Fitted(
        specification=_specification(record, recipe, options, parts["scaling"]),
        estimate=_estimate(record["estimate"], parts),
        options=options,
        stored_design=_design(record, recipe, parts) if "table" in record else None,
        group_levels=tuple(group.index for group in recipe.groups),
        sizes=Sizes(**record["sizes"]),
        priors=record["priors"],
        notes=tuple(record["notes"]),
    )
    if fit.stored_design is not None and fit.design.answered.sum() != fit.sizes.rows:
        raise ValueError("its table is not the one that was fitted")
    fit.quantities(fit.estimate.draws)  # fails now if the arrays do not fit the formula
    return fit


def _specification(record: dict[str, Any], recipe: Recipe, options: Options, scaling: Arrays) -> Specification:
    family = MODELS[record["specification"]["name"]].family_for(options.paper_priors)
    structure = Structure(family, **record["structure"])
    return Specification(recipe=recipe, structure=structure, scaling=Scaling(**scaling), **record["specification"])


def _estimate(record: dict[str, Any], parts: dict[str, Arrays]) -> Estimate:
    numbers: dict[str, Any] = {name: array if array.ndim else float(array) for name, array in parts["estimate"].items()}
    return Estimate(
        draws=Parameters(**parts["draws"]),
        point=Parameters(**parts["point"]),
        entries=parts["entries"],
        statistics=parts.get("statistics", {}),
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
