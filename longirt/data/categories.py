"""Each item's categories: those declared, or else those that the answers show."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from longirt.data import ranges
from longirt.data.answers import (
    Answers,
    Code,
    are_codes,
    as_list,
    code_of,
    folded,
    is_missing,
    label_of,
    too_many_categories,
)
from longirt.data.limits import MAX_CATEGORIES
from longirt.data.no_answer import unanswered, unanswered_codes
from longirt.errors import LongirtError
from longirt.wording import counted, joined, listed, shown


class Categories(NamedTuple):
    """One item's categories, lowest first."""

    codes: tuple[Code, ...]
    labels: tuple[str, ...]

    def find(self, cell: Any) -> int | None:
        """The category that a cell names, by its code or its label."""
        for known in self.codes, [folded(label) for label in self.labels]:
            if folded(cell) in known:
                return known.index(folded(cell))
        return self.codes.index(code_of(cell)) if code_of(cell) in self.codes else None

    @property
    def points(self) -> tuple[float, ...]:
        """The codes if they are numbers, else 0, 1, 2 and so on."""
        numbers = sorted(code for code in self.codes if isinstance(code, float))
        return tuple(numbers if len(numbers) == len(self.codes) else map(float, range(len(self.codes))))


def declared_categories(answers: Answers, declared: Any, missing: tuple[Code, ...]) -> Categories:
    """Categories from a list of codes or labels, or from `{code: label}`."""
    if isinstance(declared, range) and declared[MAX_CATEGORIES:]:
        raise too_many_categories(answers.item, f"the categories {declared}")
    values = [value for value in as_list(declared) if not is_missing(value, missing)]
    if len(values) < 2 or isinstance(declared, set | frozenset) or len(set(map(folded, values))) < len(values):
        raise LongirtError(
            f"categories= for item {answers.item!r} must be a list of two or more different codes or labels, lowest "
            f"first, such as [0, 1, 2, 3]. It was given {listed(as_list(declared))}."
        )
    if isinstance(declared, Mapping):
        return Categories(tuple(map(folded, values)), tuple(label_of(declared[value]) for value in values))
    # A file's value labels stand for their codes.
    by_label = {folded(label): code for code, label in answers.value_labels.items()}
    values = [by_label.get(folded(value), value) if isinstance(folded(value), str) else value for value in values]
    if all(isinstance(folded(value), float) for value in values):
        return _numbered(answers, [float(folded(value)) for value in values])
    return _named(values)


def _named(values: list[Any]) -> Categories:
    codes = tuple(map(code_of, values))
    if not are_codes(values) or len(set(codes)) < len(codes):
        codes = tuple(map(folded, values))
    return Categories(codes, tuple(map(label_of, values)))


def _numbered(answers: Answers, codes: list[float]) -> Categories:
    written = sorted(cell for cell in [*answers.counts, *answers.offered] if isinstance(cell, str))
    labels: dict[Code, str] = {code_of(cell): cell for cell in written}
    labels.update(answers.value_labels.items())
    names = [labels.get(code, shown(code)) for code in codes]
    if len(set(map(folded, names))) < len(names):
        names = [
            shown(code) if name == shown(code) else f"{shown(code)} {name}"
            for code, name in zip(codes, names, strict=True)
        ]
    return Categories(tuple(codes), tuple(names))


def ordered_categories(items: list[Answers]) -> list[Categories]:
    """The categories of ordinal items, which are judged together because they usually share a scale."""
    items = _without_unanswered(items, ordered=True)
    numbered = [answers for answers in items if _has_numbers(answers)]
    counts = [_whole_counts(answers) for answers in numbered]
    ranges.refuse_non_items([answers.item for answers in numbered], counts)
    steps = ranges.steps_of(counts)
    strays = ranges.stray_codes(counts, steps)
    _refuse_strays(numbered, counts, strays)
    counts = [
        {code: n for code, n in count.items() if code not in stray} for count, stray in zip(counts, strays, strict=True)
    ]
    found = {}
    for answers, span in zip(numbered, ranges.scale_spans(counts, steps), strict=True):
        if span.size > MAX_CATEGORIES:
            raise too_many_categories(answers.item, f"codes from {span.low} to {span.high}")
        found[answers.item] = _numbered(answers, [float(code) for code in span.codes])
    return [found.get(answers.item) or _from_levels(answers, items) for answers in items]


def _without_unanswered(items: list[Answers], ordered: bool) -> list[Answers]:
    """The items without unused labels that mean no answer, which are no part of a scale. Used ones are refused."""
    kept = []
    reports = []
    wanted: dict[Code, None] = {}
    for answers in items:
        labels = unanswered_codes(answers.value_labels)
        if ordered:  # among options with no order, a written "Don't know" is one more option
            written = (
                sorted([*answers.counts, *answers.offered], key=code_of) if _has_numbers(answers) else answers.offered
            )
            labels |= unanswered({code_of(cell): label_of(cell) for cell in written})
        if used := [cell for cell in answers.counts if code_of(cell) in labels]:
            named = [labels[code_of(cell)] for cell in used if isinstance(cell, float)]
            reports.append(
                f"item {answers.item!r} has {answers.tally(used)}{f', labelled {listed(named)}' * bool(named)}"
            )
            wanted |= {cell if isinstance(code_of(cell), str) else code_of(cell): None for cell in used}
        offered = [level for level in answers.offered if code_of(level) not in labels]
        value_labels = {code: label for code, label in answers.value_labels.items() if code not in labels}
        kept.append(replace(answers, offered=offered, value_labels=value_labels))
    if reports:
        raise LongirtError(
            f"Some labels say that there is no answer: {joined(reports, 5, '; ')}. Pass missing=[{listed(wanted)}]. If "
            "they are steps of the scale, list all of the item's codes in categories=."
        )
    return kept


def _has_numbers(answers: Answers) -> bool:
    return are_codes([*answers.counts, *answers.offered])


def _whole_counts(answers: Answers) -> ranges.Counts:
    if fractions := sorted(cell for cell in answers.counts if isinstance(cell, float) and not cell.is_integer()):
        raise LongirtError(
            f"Item {answers.item!r} has fractions where item models need whole codes: {answers.tally(fractions)}. "
            f"Round them (data[{answers.item!r}].round()), treat them as missing with missing=, or list them in "
            "categories= if they are real categories. model='score' takes them as they are."
        )
    known = [float(code_of(cell)) for cell in [*answers.counts, *answers.offered, *answers.value_labels]]
    counts = {int(code): 0 for code in known if code.is_integer()}
    for cell, count in answers.counts.items():
        counts[int(code_of(cell))] += count
    return counts


def _refuse_strays(items: list[Answers], counts: list[ranges.Counts], strays: list[list[int]]) -> None:
    reports = []
    codes = set()
    for answers, count, stray in zip(items, counts, strays, strict=True):
        if chosen := [code for code in stray if count[code]]:
            rest = [code for code in count if code not in stray]
            tally = joined([f"{code} ({counted(count[code], 'row')})" for code in chosen])
            beside = f" beside codes {min(rest)} to {max(rest)}" if rest else ""
            reports.append(f"item {answers.item!r} has {tally}{beside}")
            codes.update(chosen)
    if reports:
        raise LongirtError(
            f"Some codes lie far from the rest: {joined(reports, 5, '; ')}. If they mean no answer, pass "
            f"missing=[{listed(sorted(codes))}]. If they are real, list all of the item's codes in categories=."
        )


def _from_levels(answers: Answers, items: list[Answers]) -> Categories:
    if not answers.offered:
        raise _no_order(answers)
    # Readers often keep only the levels that an item got; a fellow item then has the full list.
    own = [folded(level) for level in answers.offered]
    fuller = [other.offered for other in items if [c for c in map(folded, other.offered) if c in own] == own]
    levels = max(fuller, key=len)
    if len(set(own)) < len(own):
        raise _no_order(answers)
    return _named(levels)


def _no_order(answers: Answers) -> LongirtError:
    words = sorted(str(cell) for cell in answers.counts if isinstance(code_of(cell), str))
    if 0 < len(words) < len(answers.counts) / 2:
        return LongirtError(
            f"Item {answers.item!r} has text among its codes: {answers.tally(words)}. If it means no answer, pass "
            f"missing=[{listed(words)}]. Otherwise correct it, or list every answer, lowest first, in categories=."
        )
    return LongirtError(
        f"Item {answers.item!r} has labels with no order: {answers.tally(sorted(answers.counts, key=str))}. List them, "
        "lowest first, in categories=[...], and name any that mean no answer in missing=. For options that have no "
        "order, use model='nominal'."
    )


def unordered_categories(items: list[Answers], keys: list[Any]) -> list[Categories]:
    """The options of nominal items: those that somebody chose, and the key."""
    items = _without_unanswered(items, ordered=False)
    numbered = [answers for answers in items if _has_numbers(answers)]
    counts = [_whole_counts(answers) for answers in numbered]
    ranges.refuse_non_items([answers.item for answers in numbered], counts)
    strays = ranges.stray_codes(counts, ranges.steps_of(counts))
    # Options have no neighbours, so a gap says little when other items offer the same option.
    usual = {code for count, stray in zip(counts, strays, strict=True) for code in count if code not in stray} - {8, 9}
    usual = {code for code in usual if not ranges.is_customary_missing(code)}
    _refuse_strays(numbered, counts, [[code for code in stray if code not in usual] for stray in strays])
    return [_options(answers, key) for answers, key in zip(items, keys, strict=True)]


def _options(answers: Answers, key: Any) -> Categories:
    if _has_numbers(answers):
        keyed = [code_of(key)] if key is not None and isinstance(code_of(key), float) else []
        return _numbered(answers, sorted({float(code_of(cell)) for cell in [*answers.counts, *keyed]}))
    numbers = [cell for cell in answers.counts if isinstance(cell, float)]
    letters = all(len(cell) == 1 for cell in answers.counts if isinstance(cell, str))
    if stray := [cell for cell in numbers if letters or ranges.is_customary_missing(int(cell))]:
        raise LongirtError(
            f"Item {answers.item!r} has {answers.tally(stray)} among options that are text. If that means no answer, "
            f"pass missing=[{listed(stray)}]. If it is an option, list all of the item's options in categories=."
        )
    keyed = [key] if isinstance(key, str) and isinstance(folded(key), str) else []
    # Of several spellings, the commonest is the label.
    spellings = [*keyed, *sorted(answers.counts, key=lambda cell: (answers.counts[cell], str(cell).swapcase()))]
    options = {folded(cell): cell for cell in spellings}
    order = dict.fromkeys([*map(folded, answers.offered), *sorted(options, key=str)])
    return _named([options[code] for code in order if code in options])
