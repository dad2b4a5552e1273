"""The rules of docs/architecture.md, read off the source."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import longirt
from longirt.model.named import MODELS
from tests.model import test_families
from tests.simulated import ITEM_MODELS

ROOT = Path(longirt.__file__).parent
PATH = [
    *("errors", "wording", "arguments", "forking", "cache", "runtime", "data", "formula", "model", "integration"),
    *("engines", "results", "comparison", "checks", "display", "study", "online"),
]
AFTER_THE_MODEL = PATH[PATH.index("integration") :]


def nodes(package):
    files = [*ROOT.glob(f"{package}.py"), *ROOT.glob(f"{package}/**/*.py")]
    assert files
    return [(file.name, node) for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]


def imports(package):
    found = ((name, node.module.split(".")) for name, node in nodes(package) if isinstance(node, ast.ImportFrom))
    return [(name, parts[1:]) for name, parts in found if parts[0] == "longirt"]


@pytest.mark.parametrize("package", PATH)
def test_imports_point_one_way(package):
    assert [
        (name, parts) for name, parts in imports(package) if parts and parts[0] not in PATH[: PATH.index(package) + 1]
    ] == []


@pytest.mark.parametrize("package", PATH[PATH.index("results") :])
def test_results_reach_latent_variables_in_three_ways_only(package):
    allowed = ("posterior", "forecast", "prior", "moments")  # the last is arithmetic on what those return
    assert [found for found in imports(package) if found[1][0] == "integration" and found[1][1] not in allowed] == []


def test_no_imports_run_in_a_circle():
    """Imports inside functions and for type checking count too."""
    files = {".".join(("longirt", *file.relative_to(ROOT).with_suffix("").parts)): file for file in ROOT.rglob("*.py")}
    graph = {
        module: {
            name
            for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
            if isinstance(node, ast.ImportFrom)
            for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
            if name in files
        }
        for module, file in files.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == set(files)


@pytest.mark.parametrize("package", AFTER_THE_MODEL)
def test_nothing_after_the_model_asks_which_it_is(package):
    families = [(name, parts) for name, parts in imports(package) if parts[:2] == ["model", "families"]]
    assert [found for found in families if found[1][2] != "base"] == []
    comparisons = [(name, node) for name, node in nodes(package) if isinstance(node, ast.Compare)]
    names = [
        (name, part)
        for name, node in comparisons
        for side in (node.left, *node.comparators)
        for part in getattr(side, "elts", [side])
    ]
    assert [
        (name, part.lineno) for name, part in names if isinstance(part, ast.Constant) and part.value in MODELS
    ] == []


def test_no_battery_lists_the_models_by_hand():
    """It would miss the next model. `tests.simulated.every` marks those that are too slow for CI."""
    by_hand = [
        (file.name, node.lineno)
        for file in Path(__file__).parent.rglob("test_*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "pytest.mark.parametrize"
        if sum(getattr(case, "value", None) in list(MODELS) for case in getattr(node.args[1], "elts", ())) > 2
    ]
    assert by_hand == []


def test_the_battery_of_families_has_every_item_models():
    covered = {MODELS[case.model].family for case in test_families.CASES.values()}
    assert covered == {MODELS[name].family for name in ITEM_MODELS}
