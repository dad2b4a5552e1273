"""One factor of a term, such as `log(week + 1)`. Its syntax tree is checked and walked here; Python never runs it."""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from longirt.data.caught import caught_warnings
from longirt.errors import LongirtError
from longirt.formula.language.text import QUOTED, shorten
from longirt.formula.language.transforms import CONSTANTS, LEARNING, PURE, Basis, Factor, as_json, has_numbers, numbers
from longirt.formula.levels import nearest_places

MAX_DEPTH = 50
VISITS = "planned visits"  # in the state: the column of time, and the visits that are its levels in C()

_ARITHMETIC: dict[type, Callable] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
}
_COMPARISONS: dict[type, Callable] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}

Value = np.ndarray | Basis | Factor


@dataclass(frozen=True)
class Expression:
    label: str  # as it appears in the names of coefficients
    variables: tuple[str, ...]
    declared_factors: tuple[str, ...] = ()  # the variables that stand directly inside C()
    tree: ast.expr | None = field(default=None, compare=False)  # None for a bare column

    @classmethod
    def column(cls, name: str) -> Expression:
        return cls(name, (name,))

    @classmethod
    def parse(cls, code: str) -> Expression:
        tree = _syntax_tree(code)
        variables = tuple(dict.fromkeys(_checked_variables(tree, code, depth=0)))
        if not variables:
            raise LongirtError(f"The term {shorten(code)!r} uses no column. Remove it.")
        match tree:
            case ast.Name():
                return cls.column(variables[0])
            case ast.Call(func=ast.Name(id="C"), args=[ast.Name(), *_]):
                return cls(ast.unparse(tree), variables, variables[:1], tree)
        return cls(ast.unparse(tree), variables, (), tree)

    def evaluate(self, frame: pd.DataFrame, state: dict[str, dict], *, learn: bool = False) -> Value:
        """The values on cleaned columns. With `learn`, knots, centres and levels are added to `state`."""
        try:
            with np.errstate(all="ignore"):  # values that are not finite are refused later, with their rows
                walk = _Walk(frame, state, learn)
                value = walk.column(self.label) if self.tree is None else walk.value(self.tree)
            if isinstance(value, pd.Categorical):
                return Factor(value)
            return value if isinstance(value, Basis | Factor) else numbers(value).reshape(len(frame))
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise LongirtError(f"The term {self.label!r} cannot be computed: {error}. Correct the term.") from error


def _syntax_tree(code: str) -> ast.expr:
    """Names in backticks keep their backticks in the tree. `^` is a power, as in R."""
    quoted: dict[str, str] = {}

    def substitute(match: re.Match) -> str:
        if match[0].startswith("`"):
            alias = f"__quoted_{len(quoted)}__"
            quoted[alias] = match[0]
            return f" {alias} "
        return "**" if match[0] == "^" else match[0]

    try:
        with caught_warnings() as doubts:
            tree = ast.parse(re.sub(QUOTED + r"|\^", substitute, code).strip(), mode="eval").body
        if doubts:
            raise SyntaxError(doubts[0])
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise LongirtError(
            f"The term {shorten(code)!r} cannot be read. Check its commas and brackets, and put backticks around "
            "odd column names."
        ) from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = quoted.get(node.id, node.id)
        match node:  # `Sum` is a coding in C(arm, Sum), and a column anywhere else
            case ast.Call(func=ast.Name(id="C"), args=[_, ast.Name(id=name) as coding]) if name in PURE:
                node.args[1] = ast.Call(coding, [], [])
    return tree


def _dotted(node: ast.expr) -> str:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=module), attr=name):
            return f"{module}.{name}"
    return ""


def _checked_variables(node: ast.expr, code: str, depth: int) -> list[str]:
    """The columns under a node. Any syntax that is not listed here is refused."""
    if depth > MAX_DEPTH:
        raise LongirtError(f"The term {shorten(code)!r} is nested too deeply. Compute it as a column of the table.")
    children: list[ast.expr]
    match node:
        case ast.Constant(value=str() | float() | None):
            children = []
        case ast.Constant(value=int(number)) if number < 2**63:
            children = []
        case ast.Attribute() if _dotted(node) in CONSTANTS:
            children = []
        case ast.Name(id=name):
            return [name.strip("`")]
        case ast.List(elts=entries) | ast.Tuple(elts=entries):
            children = entries
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _ARITHMETIC:
            children = [operand]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            children = [left, right]
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
            children = [left, right]
        case ast.Call(func=function, args=arguments, keywords=keywords) if _dotted(function) in PURE | LEARNING and all(
            keyword.arg and not keyword.arg.startswith("_") for keyword in keywords
        ):
            children = [*arguments, *(keyword.value for keyword in keywords)]
        case _:
            raise LongirtError(
                f"The term {shorten(code)!r} uses something that formulas do not allow. They take arithmetic, "
                "comparisons and known functions: C (a factor), bs and cr (splines), poly, center, scale, I, log, exp, "
                "sqrt, np.minimum and the like. Put backticks around a name with a dot, and compute anything else as "
                "a column of the table."
            )
    return [name for child in children for name in _checked_variables(child, code, depth + 1)]


@dataclass(frozen=True)
class _Walk:
    frame: pd.DataFrame
    state: dict[str, dict]
    learn: bool

    def column(self, name: str) -> Any:
        column = self.frame[name]
        return column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy(float)

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                return self.column(name.strip("`"))
            case ast.List(elts=entries) | ast.Tuple(elts=entries):
                return [self.value(entry) for entry in entries]
            case ast.UnaryOp(op=op, operand=operand):
                return _ARITHMETIC[type(op)](numbers(self.value(operand)))
            case ast.BinOp(left=left, op=op, right=right):
                return _ARITHMETIC[type(op)](numbers(self.value(left)), numbers(self.value(right)))
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                sides = [numbers(side) if has_numbers(side) else side for side in map(self.value, (left, right))]
                return np.asarray(_COMPARISONS[type(op)](*sides), dtype=float)
            case ast.Call():
                return self.call(node)
        return CONSTANTS[_dotted(node)]

    def call(self, node: ast.Call) -> Any:
        name = _dotted(node.func)
        arguments = [self.value(argument) for argument in node.args]
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        if name in PURE:
            return PURE[name](*arguments, **keywords)
        if name == "C" and node.args and (visits := self.state.get(VISITS, {}).get(_dotted(node.args[0]).strip("`"))):
            arguments[0] = np.array([*visits, np.nan])[nearest_places(arguments[0], visits)]
        key = ast.unparse(node)
        memory = {} if self.learn and key not in self.state else dict(self.state[key])
        value = LEARNING[name](memory, *arguments, **keywords)
        self.state.setdefault(key, as_json(memory))
        return value
