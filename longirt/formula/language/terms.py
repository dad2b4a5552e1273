"""A sum of terms such as `week * arm`, expanded by formulaic's operators within a budget."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, OrderedSet, Token

from longirt.data.limits import MAX_DESIGN_COLUMNS
from longirt.errors import LongirtError
from longirt.formula.language.expressions import Expression
from longirt.formula.language.text import outer, shorten

MAX_LENGTH = 10_000
MAX_INTERACTION_ORDER = 6
_MAX_PRODUCTS = 20_000

Term = tuple[Expression, ...]


@dataclass(frozen=True)
class Terms:
    """Terms by rising order of interaction. The intercept is the term without factors."""

    terms: tuple[Term, ...]

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(expression for term in self.terms for expression in term))

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for expression in self.expressions for name in expression.variables))

    def with_intercept(self) -> Terms:
        return self if () in self.terms else Terms(((), *self.terms))


@lru_cache(maxsize=256)
def parse_terms(text: str) -> Terms:
    require_short(text)
    outer(text)  # refuses open quotes and brackets
    with _as_refusal(text):
        skeleton, expressions = _skeleton(text)
        expanded = _expand(DefaultFormulaParser().get_ast(skeleton), text)
    terms = (tuple(expressions[f.expr] for f in term.factors if f.expr != "1") for term in expanded)
    return Terms(tuple(sorted(dict.fromkeys(terms), key=len)))


def require_short(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise LongirtError(f"The formula's terms take more than {MAX_LENGTH:,} characters. Use fewer terms.")


@contextmanager
def _as_refusal(text: str) -> Iterator[None]:
    try:
        yield
    except LongirtError:
        raise
    except (FormulaicError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise LongirtError(
            f"The terms {shorten(text)!r} cannot be read. Join them with + - * : or /, as in week * arm + age, and "
            "put backticks around odd column names."
        ) from error


def _skeleton(text: str) -> tuple[str, dict[str, Expression]]:
    """The text with a plain name for each column or call, so that formulaic sees only its own operators."""
    aliases: dict[Expression, str] = {}
    words = [""]
    for token in tokenize(text):
        if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
            parse = Expression.column if token.kind is Token.Kind.NAME else Expression.parse
            words.append(aliases.setdefault(parse(token.token), f"x{len(aliases)}"))
        else:
            _check_word(token, words[-1], text)
            words.append("%in%" if token.token == "in" else token.token)
    labels = Counter(expression.label for expression in aliases)
    if clash := [label for label in labels if label in ("1", "Intercept") or labels[label] > 1]:
        raise LongirtError(f"The column {clash[0]!r} has the name of another term of the formula. Rename the column.")
    return " ".join(words), {alias: expression for expression, alias in aliases.items()}


def _check_word(token: Token, previous: str, text: str) -> None:
    word = token.token
    if "|" in word or "~" in word:
        raise LongirtError(
            f"{shorten(text)!r} has a {'|' if '|' in word else '~'} out of place. A formula has one ~, and each "
            "random term stands in its own brackets after a +, as in y ~ week + (1 + week | id)."
        )
    if token.kind is Token.Kind.VALUE:
        exponent = previous in ("**", "^") and word.isdecimal() and int(word) > 0
        if not exponent and not (word in ("0", "1") and not previous.strip("+-(")):
            raise LongirtError(
                f"{shorten(word)} is not a term, in {shorten(text)!r}. Name each column, and put arithmetic inside "
                "I(), as in I(week / 7)."
            )
    elif token.kind is Token.Kind.OPERATOR and word.strip("+-") and word not in ("*", ":", "/", "**", "^", "in"):
        raise ValueError(f"unknown operator {word}")


def _expand(root: Any, text: str) -> OrderedSet:
    """formulaic's own expansion has no bound: it would multiply out all 3**99 products of (a + b + c)**99."""
    nodes = [root]
    for node in nodes:
        nodes += node.args if isinstance(node, ASTNode) else []
    budget = _Budget(text)
    results: dict[int, OrderedSet] = {}
    for node in reversed(nodes):
        if not isinstance(node, ASTNode):
            results[id(node)] = node.to_terms()
            continue
        sides = [results[id(argument)] for argument in node.args]
        if node.operator.symbol in ("**", "^"):
            results[id(node)] = _power(sides[0], int(node.args[1].token), budget)  # type: ignore[index]
            continue
        if node.operator.symbol not in "+-":
            budget.spend(len(sides[0]) * len(sides[1]))
        results[id(node)] = budget.check(node.operator.to_terms(*sides))
    return results[id(root)]


def _power(base: OrderedSet, exponent: int, budget: _Budget) -> OrderedSet:
    if len(base) == 1:
        raise LongirtError(
            f"In {shorten(budget.text)!r}, a power crosses a term with itself, which changes nothing. For a square "
            "write I(week**2) or poly(week, 2)."
        )
    result = base
    for _ in range(min(exponent, len(base)) - 1):
        budget.spend(len(result) * len(base))
        result = budget.check(OrderedSet(left * right for left in result for right in base))
    return result


@dataclass
class _Budget:
    text: str
    products: int = 0

    def spend(self, products: int) -> None:
        self.products += products
        if self.products > _MAX_PRODUCTS:
            self.refuse()

    def check(self, terms: OrderedSet) -> OrderedSet:
        if len(terms) > MAX_DESIGN_COLUMNS or any(len(term.factors) > MAX_INTERACTION_ORDER for term in terms):
            self.refuse()
        return terms

    def refuse(self) -> None:
        raise LongirtError(
            f"{shorten(self.text)!r} expands to too many terms. The limits are {MAX_DESIGN_COLUMNS:,} columns and "
            f"interactions of {MAX_INTERACTION_ORDER} variables. Use fewer interactions."
        )
