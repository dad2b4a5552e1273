"""The rating state as JSON. Every later release must go on reading each version of this format."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longirt.data.writing import TABLE_SUFFIXES, checked_target, write_file
from longirt.errors import LongirtError
from longirt.online.bank import Bank
from longirt.online.elo import Elo
from longirt.online.events import checked_ids
from longirt.online.likelihood import Bayes, MaximumLikelihood
from longirt.online.protocol import Estimates, Rule

_FORMAT = "longirt ratings"
_VERSION = 1
_RULES: dict[str, Any] = {"elo": Elo, "maximum-likelihood": MaximumLikelihood, "bayes": Bayes}


class State(NamedTuple):
    rule: Rule
    persons: pd.Index
    items: pd.Index
    estimates: Estimates
    n_events: int


def write_state(path: str | os.PathLike[str], state: State, bank: Bank | None) -> None:
    names = [name for name, kind in _RULES.items() if type(state.rule) is kind]
    estimates = state.estimates
    saved = {
        "format": _FORMAT,
        "version": _VERSION,
        "rule": {"name": names[0], **asdict(state.rule)} if names else None,  # type: ignore[call-overload]
        "grid": _grid_of(bank),
        "n_events": state.n_events,
        "persons": state.persons.tolist(),
        "items": state.items.tolist(),
        "traits": estimates.persons.tolist(),
        "difficulties": estimates.items.tolist(),
        "discriminations": estimates.discriminations.tolist(),
        "se": np.where(np.isnan(estimates.se), None, estimates.se).tolist(),  # type: ignore[call-overload]
        "memory": estimates.memory.tolist(),
    }
    target = checked_target(path, _may_hold_ratings, "ratings", "ratings.json")
    write_file(target, json.dumps(saved, default=np.generic.item).encode())


def _may_hold_ratings(path: Path) -> bool:
    start = b""
    if path.exists():
        with path.open("rb") as file:
            start = file.read(100)
    return path.suffix.lower() not in TABLE_SUFFIXES and (not start or _FORMAT.encode() in start)


def read_state(path: str | os.PathLike[str], own_rule: Rule | None, bank: Bank | None) -> State:
    name = repr(os.fspath(path))
    try:
        saved = json.loads(Path(path).expanduser().read_text(encoding="utf-8"))
        if saved["format"] != _FORMAT:
            raise ValueError("it is of another format")
        if saved["version"] > _VERSION:
            raise LongirtError(f"{name} was saved by a later release of longirt. Upgrade to open it.")
        state = _state(saved, own_rule, bank)
        _require_same_bank(saved["grid"], state, bank)
    except LongirtError:
        raise
    except OSError as error:
        raise LongirtError(f"{name} cannot be read ({error.strerror}). Check the path.") from error
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise LongirtError(f"{name} is damaged or holds no ratings ({error}). Open a file from save().") from error
    return state


def _state(saved: dict[str, Any], own_rule: Rule | None, bank: Bank | None) -> State:
    persons, items = (checked_ids(pd.Index(saved[f"{name}s"], object), name) for name in ("person", "item"))
    traits, difficulties, se, memory = (
        np.array(saved[key], float) for key in ("traits", "difficulties", "se", "memory")
    )
    # Releases up to 0.2.0 saved no discriminations.
    slopes = saved.get(
        "discriminations", bank.discriminations if bank and bank.items.equals(items) else [1] * len(items)
    )
    estimates = Estimates(
        traits, difficulties, se, memory if len(memory) else np.zeros((0, 0)), np.array(slopes, float)
    )
    if not (estimates.are_sound(len(persons), len(items)) and persons.is_unique and items.is_unique):
        raise ValueError("its ids and estimates do not match")
    return State(_rule(saved["rule"], own_rule), persons, items, estimates, int(saved["n_events"]))


def _rule(settings: dict[str, Any] | None, own_rule: Rule | None) -> Rule:
    if settings is not None:
        rule = _RULES[settings.pop("name")](**settings)
        if own_rule not in (None, rule):
            raise LongirtError(f"These ratings were made by {rule!r}, and continue with it. Drop method=.")
        return rule
    if own_rule is None:
        raise LongirtError("These ratings were made by a rule of your own. Pass it again in method=.")
    return own_rule


def _grid_of(bank: Bank | None) -> list[float] | None:
    return None if bank is None else [bank.grid[0], bank.grid[-1], *bank.log_prior.shape]


def _require_same_bank(grid: list[float] | None, state: State, bank: Bank | None) -> None:
    if grid is None and bank is not None:
        raise LongirtError("These ratings were made without a bank. Drop bank=.")
    if grid is not None and not (bank and bank.items.equals(state.items) and np.allclose(grid, _grid_of(bank) or 0)):
        raise LongirtError("These ratings were made with a bank. Pass the same one in bank=.")
