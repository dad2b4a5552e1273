"""A whole formula: items, fixed terms and lme4's random terms."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from longirt.errors import LongirtError
from longirt.formula.language.items import parse_items, parse_traits
from longirt.formula.language.terms import Terms, parse_terms, require_short
from longirt.formula.language.text import column_name, outer, quoted, shorten, split
from longirt.wording import listed

MAX_FORMULA_LENGTH = 100_000
MAX_NESTING = 6
ITEM = "item"

Key = tuple[str, ...]  # the columns whose combinations are the levels of a grouping factor


@dataclass(frozen=True)
class RandomTerm:
    text: str
    effects: Terms
    key: Key
    correlated: bool


@dataclass(frozen=True)
class SerialTerm:
    """`ar1(time | id)`, or `ar1(time | id, by=arm)` for a correlation in each arm."""

    text: str
    time: str
    key: Key
    groups: Terms  # one column, or one for each level of `by`


@dataclass(frozen=True)
class Formula:
    items: tuple[str, ...]
    fixed: Terms
    random: tuple[RandomTerm, ...]
    item_effects: dict[str, Terms]  # each with an intercept, so that factors lose their first level
    person_scale: Terms  # likewise
    intercept_added: bool
    habit_key: Key = ()  # the persons' columns in (1 | id:item)
    serial: SerialTerm | None = None
    visit_scale: Terms | None = None  # with an intercept
    visit_scale_key: Key = ()  # the persons' columns in its (1 | id)
    discrimination_effects: dict[str, Terms] = field(default_factory=dict)  # as `item_effects`

    @property
    def item_parts(self) -> list[Terms]:
        return [*self.item_effects.values(), *self.discrimination_effects.values()]

    @property
    def has_habits(self) -> bool:
        return bool(self.habit_key)

    @property
    def parts(self) -> tuple[Terms, ...]:
        effects = (term.effects for term in self.random)
        others = (*self.item_parts, self.person_scale, self.serial.groups if self.serial else None, self.visit_scale)
        return tuple(dict.fromkeys((self.fixed, *effects, *filter(None, others))))

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.variables))

    @property
    def clock(self) -> list[str]:
        """The column of time in `ar1`, if there is one. It need not be among the `variables`."""
        return [self.serial.time] if self.serial else []

    @property
    def declared_factors(self) -> set[str]:
        return {name for part in self.parts for e in part.expressions for name in e.declared_factors}

    @property
    def keys(self) -> tuple[Key, ...]:
        """The grouping factors. Other terms name the persons only where no random term does."""
        others = [key for key in (self.serial and self.serial.key, self.visit_scale_key) if key]
        return tuple(dict.fromkeys(term.key for term in self.random)) or tuple(others[:1])

    def terms_of(self, key: Key) -> list[RandomTerm]:
        return [term for term in self.random if term.key == key]


def parse_formula(
    text: str,
    *,
    needs_intercept: bool = False,
    item_effects: Mapping[str, str] | None = None,
    person_scale: str | None = None,
    visit_scale: str | None = None,
    discrimination_effects: Mapping[str, str] | None = None,
) -> Formula:
    """Read a formula without looking at any data. Text that is no formula raises a LongirtError."""
    if not isinstance(text, str) or len(text) > MAX_FORMULA_LENGTH:
        raise LongirtError(
            f"The formula must be text of at most {MAX_FORMULA_LENGTH:,} characters, such as 'y ~ week'."
        )
    sides = split(text, "~")[::2]
    if len(sides) != 2 or not all(sides):
        raise LongirtError(
            f"The formula {shorten(text)!r} needs one ~ with items on its left and terms on its right, as in "
            "q1:q9 ~ week + (1 | id), or q1:q9 ~ 1 for no terms."
        )
    items = parse_items(sides[0])
    fixed, random, serial = _right_side(sides[1])
    scale_terms, scale_key = (None, ()) if visit_scale is None else _visit_scale(visit_scale)
    random, habit_key = _without_habits(random) if needs_intercept and len(items) > 1 else (random, ())
    return Formula(
        items=items,
        fixed=fixed.with_intercept() if needs_intercept else fixed,
        random=random,
        item_effects=_item_effects(item_effects, items, "item_effects"),
        discrimination_effects=_item_effects(discrimination_effects, items, "discrimination_effects"),
        person_scale=_one_sided("1" if person_scale is None else person_scale, "person_scale"),
        intercept_added=needs_intercept and () not in fixed.terms,
        habit_key=habit_key,
        serial=serial,
        visit_scale=scale_terms,
        visit_scale_key=scale_key,
    )


def trait_formulas(formula: Any) -> dict[str, str]:
    """Each trait's formula if it were alone, or nothing where the formula names no traits."""
    parse_formula(formula)  # refuses what is no formula
    left, right = split(formula, "~")[::2]
    return {name: f"{items} ~ {right}" for name, items in parse_traits(left).items()}


def terms_for_scores(formula: str) -> str:
    """The right side of a formula for items, as their total takes it: habits on items add up to a person's level."""
    pieces = ["+", *split(split(formula, "~")[2], "[+-]")]
    kept = []
    for sign, piece in zip(pieces[::2], pieces[1::2], strict=True):
        if _is_random(sign, piece) and len(left := _without_habits(tuple(terms := _random_terms(piece)))[0]) < len(
            terms
        ):
            if not left:
                continue
            piece = f"(1 | {'/'.join(map(quoted, left[-1].key))})"
        kept += [sign, piece]
    return " ".join(kept).removeprefix("+").strip()


def _is_random(sign: str, piece: str) -> bool:
    return sign == "+" and bool(re.fullmatch(r"\(_*\)", outer(piece))) and "|" in outer(piece[1:-1])


def _right_side(text: str) -> tuple[Terms, tuple[RandomTerm, ...], SerialTerm | None]:
    require_short(text)
    pieces = ["+", *split(text, "[+-]")]
    fixed: list[str] = []
    random: list[RandomTerm] = []
    serial: list[SerialTerm] = []
    for sign, piece in zip(pieces[::2], pieces[1::2], strict=True):
        if _is_random(sign, piece):
            random += _random_terms(piece)
        elif sign == "+" and re.fullmatch(r"ar1\s*\(_*\)", outer(piece)):
            serial.append(_serial_term(piece))
        else:
            fixed += [sign, piece]
    if len(serial) > 1:
        raise LongirtError(f"The formula has {' and '.join(term.text for term in serial)}. Keep one ar1() term.")
    return parse_terms(" ".join(fixed).removeprefix("+").strip()), _with_one_order(random), next(iter(serial), None)


def _serial_term(text: str) -> SerialTerm:
    term, *rest = split(text[text.index("(") + 1 : -1], ",")[::2]
    sides = split(term, r"\|")[::2]
    by = [column_name(re.sub(r"^by\s*=\s*", "", argument)) for argument in rest]
    if len(sides) != 2 or not (time := column_name(sides[0])) or len(by) > 1 or not all(by):
        raise LongirtError(
            f"{shorten(text)!r} needs one numeric column of time, a bar and the persons: ar1(time | id), or "
            "ar1(time | id, by=arm) for a correlation in each arm."
        )
    groups = parse_terms(f"0 + C({quoted(by[0])})" if by and by[0] else "1")
    return SerialTerm(text, time, _keys(sides[1], text)[-1], groups)


def _visit_scale(text: str) -> tuple[Terms, Key]:
    if not isinstance(text, str):
        raise LongirtError("visit_scale takes terms as text, such as '~ period * arm + (1 | id)'.")
    fixed, random, serial = _right_side(text.strip().removeprefix("~"))
    if serial or len(random) > 1 or any(term.effects.terms != ((),) for term in random):
        raise LongirtError(f"visit_scale={shorten(text)!r} may have fixed terms, and (1 | id) for the persons.")
    return fixed.with_intercept(), random[0].key if random else ()


def _without_habits(random: tuple[RandomTerm, ...]) -> tuple[tuple[RandomTerm, ...], Key]:
    """In a model of several items, `item` after the bar stands for the items, and not for a column."""
    habits = [term for term in random if ITEM in term.key and len(term.key) > 1]
    if len(habits) > 1 or any(term.effects.terms != ((),) for term in habits):
        raise LongirtError(
            f"{' + '.join(term.text for term in habits)} cannot be fitted. Persons' habits on items are one term "
            "without slopes: (1 | id:item)."
        )
    others = tuple(term for term in random if term not in habits)
    return others, tuple(name for term in habits for name in term.key if name != ITEM)


def _random_terms(text: str) -> list[RandomTerm]:
    parts = split(text[1:-1], r"\|\|?")
    if len(parts) != 3 or not all(parts):
        raise LongirtError(
            f"The random term {shorten(text)!r} needs effects, one bar and a grouping column, as in (1 + week | id)."
        )
    effects = parse_terms(parts[0])
    if not effects.terms:
        raise LongirtError(f"The random term {shorten(text)!r} has no effects. Remove it, or write 1 before the bar.")
    return [RandomTerm(text, effects, key, correlated=parts[1] == "|") for key in _keys(parts[2], text)]


def _keys(grouping: str, text: str) -> list[Key]:
    """`site/id` stands for `site` and `site:id`."""
    keys: list[Key] = [()]
    for level in split(grouping, "/")[::2]:
        key = (*keys[-1], *(column_name(name) or "" for name in split(level, ":")[::2]))
        if not all(key) or len(set(key)) < len(key) or len(key) > MAX_NESTING:
            raise LongirtError(
                f"In {shorten(text)!r}, the bar must be followed by a column, or by up to {MAX_NESTING} different ones "
                "as in site/id or site:id. Give crossed factors a term each: (1 | site) + (1 | id)."
            )
        keys.append(key)
    return keys[1:]


def _with_one_order(terms: list[RandomTerm]) -> tuple[RandomTerm, ...]:
    """`site:id` and `id:site` are one grouping factor."""
    first: dict[frozenset[str], Key] = {}
    return tuple(RandomTerm(t.text, t.effects, first.setdefault(frozenset(t.key), t.key), t.correlated) for t in terms)


def _item_effects(effects: Mapping[str, str] | None, items: tuple[str, ...], option: str) -> dict[str, Terms]:
    effects = {} if effects is None else effects
    if not isinstance(effects, Mapping):
        raise LongirtError(f"{option} must be a dict from items to terms, such as {{'q3': 'week + arm'}}.")
    if unknown := [item for item in effects if item not in items]:
        raise LongirtError(f"{option} names {listed(unknown)}. Choose among the formula's items: {listed(items)}.")
    return {item: _one_sided(effects[item], f"{option}[{item!r}]") for item in items if item in effects}


def _one_sided(text: str, option: str) -> Terms:
    if not isinstance(text, str) or "|" in outer(text):
        raise LongirtError(f"{option} takes fixed terms as text, such as 'arm + age'.")
    return parse_terms(text.strip().removeprefix("~")).with_intercept()
