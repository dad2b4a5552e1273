"""The package's messages give advice for Python. Here it becomes advice for the command line."""

import re
import shlex
from collections.abc import Callable, Collection

_COLUMN = r"data\[(?:'[^']*'|\"[^\"]*\")\]"


def _filters(match: re.Match[str]) -> str:
    options = []
    for condition in match[1].split(" & "):
        names = ",".join(re.findall(r"data\['(\w+)'\]", condition))
        options.append(f"--where {names}=" + "Y" * ("== 'Y'" in condition))
    return f"Keep the observed rows with {' '.join(options)}"


def _command(match: re.Match[str]) -> str:
    """Its keywords become options further on."""
    return f"longirt {match[1].replace('_', '-')} {match[2]}".rstrip()


def _effects(match: re.Match[str]) -> str:
    pairs = re.findall(r"'([^']*)': '([^']*)'", match[2])
    return " ".join(f"--{match[1]}-effects {shlex.quote(f'{item}={terms}')}" for item, terms in pairs)


def _testlets(match: re.Match[str]) -> str:
    testlets = (re.findall(r"'([^']*)'", members) for members in match[1].split("], ["))
    return " ".join(f"--testlets {shlex.quote(','.join(members))}" for members in testlets)


# Patterns in the messages, and what takes their place, in the order in which they are applied.
_REMEDIES: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"To use every row regardless, drop those columns\. Otherwise filter first: data = data\[(.*)\]": _filters,
    rf"Make it a number: {_COLUMN} = .*days=1\)": "Give it as a number in the file, such as days.",
    r"Make it, and use it in their place: .*\.dt\.days": (
        "Use a column of study days in their place, such as ADY or QSDY. --day and --windows put those in visits."
    ),
    r", or convert the column with pandas\.to_numeric": "",
    r"convert (the column|it) with pandas\.to_numeric": "name the column in --numbers",
    r",? or make the column (an ordered )?categorical": "",
    rf"empty those cells: {_COLUMN} = .*?\), or read": "empty those cells in the file, or read",
    rf", as in {_COLUMN} = {_COLUMN}\.astype\('str'\)(\.str\.\w+\([\w']*\))+": " in the file",
    rf"unique: {_COLUMN} = .*\.astype\(str\)": "unique in the file",
    rf"Round them \({_COLUMN}\.round\(\)\)": "Round them in the file",
    rf"use the labels as text: {_COLUMN} = .*\]\)": "write the labels as text in the file.",
    r"Convert them with pandas\.to_numeric": "Correct them in the file, or name the column in --numbers",
    r"(?<![\w.`'])(contrast|tipping_point|report)\((?:path, )?((?:\w+=[^()]*)?)\)": _command,
    r"\b(summary|traits)\(\)": r"\1.csv",
    r" plot\.curves\(items\) draws any others\.": "",
    r"longirt\.fit\(\.\.\., testlets=\[\[(.*?)\]\]\)": _testlets,
    r"longirt\.fit\(\.\.\., ((?:[^()]|\([^()]*\))*)\)": r"\1",
    r"\b(item|discrimination)_effects=\{((?:'[^']*': '[^']*'(?:, )?)+)\}": _effects,
    r"choose some with items=": "choose some with --where",
    r"Give the values by id, as in .* or on the command line in --subjects": "Name a file that has it in --subjects",
    r"longirt\.fit\((.*?), \.\.\.\)": r"--formula \1",
    r"\bbaseline=False\b": "--baseline none",
    r"\bvisit_term=False\b": "--no-visit-term",
    r"\bheterogeneity=False\b": "--no-heterogeneity",
    r"\b(change|ids|randomized|heterogeneity)=True\b": r"--\1",
    r"\bvisit_scale='": "--visit-scale '",
    r"\bguessing=True\b": "--guessing estimate",
    r"\breverse=\[\]": "--reverse none",
    r"\b(method|model|se|of|by|person|discrimination|thresholds)='([\w-]+)'": r"--\1 \2",
}


def for_command_line(message: str, keywords: Collection[str], *, explained: bool) -> str:
    """A keyword with a value might be one of the user's columns, so it stays. If `explained`, its option follows."""
    for remedy, replacement in _REMEDIES.items():
        message = re.sub(remedy, replacement, message)

    def option(name: str) -> str:
        return f"--{name.replace('_', '-')}"

    bare = r"(?<![\w'\"-])(?<!--where )(\w+)=(?:\[\.\.\.\])?(?=[ ,;)]|\.(?!\d)|$)"
    message = re.sub(bare, lambda match: option(match[1]) if match[1] in keywords else match[0], message)
    named = [name for name in dict.fromkeys(re.findall(r"(?<!--where )\b(\w+)=(?!=)", message)) if name in keywords]
    pairs = [f"{name}= is {option(name)}" for name in named]
    return message + f" (Here {' and '.join(pairs)}.)" * (explained and bool(pairs))
