"""Write docs/api.md from the docstrings: python docs/api.py"""

import inspect
from pathlib import Path

import longirt
import longirt.online
from longirt.display.plots import Plots
from longirt.subscale_fit import SubscaleFit

PAGE = Path(__file__).with_suffix(".md")


def entry(name, thing):
    signature = ""
    if inspect.isfunction(thing):
        parameters = inspect.signature(thing).parameters.values()
        plain = [p.replace(annotation=p.empty) for p in parameters]
        signature = str(inspect.Signature(plain[name.startswith("fit.") :]))
    text = "\n\n".join(filter(None, [name + signature, inspect.getdoc(thing)]))
    return f"### {name}\n\n```text\n{text}\n```\n"


def members(prefix, owner, names):
    found = {name: getattr(owner, name) for name in names if not name.startswith("_")}
    return [entry(f"{prefix}.{name}", thing) for name, thing in found.items() if not inspect.ismodule(thing)]


def page():
    on_fit = ["posterior", "loglik", "aic", "bic", *vars(longirt.Fit)]
    sections = {
        "The package": members(
            "longirt", longirt, sorted(longirt.__all__, key=lambda name: (name != "fit", name[0].isupper(), name))
        ),
        "On a fit": members("fit", longirt.Fit, on_fit),
        "With several traits": members("fit", SubscaleFit, ["alone", "contrast"]),
        "Plots": members("fit.plot", Plots, vars(Plots)),
        "Running ratings and adaptive tests": members("longirt.online", longirt.online, longirt.online.__all__),
    }
    body = [part for title, entries in sections.items() for part in (f"## {title}\n", *entries)]
    return "\n".join(["# API\n", "`python docs/api.py` writes this page from the docstrings.\n", *body])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
