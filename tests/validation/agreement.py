"""Maximum-likelihood fits beside those of other programs and of independent integrations."""

import numpy as np
import pandas as pd

from tests.reference_cases import reference_fit
from tests.validation.test_reference import CASES, estimates

SOURCES = {"Dense": "dense grid", "mixor": "mixor", "mirt": "mirt", "lme4": "lme4", "ordinal": "ordinal"}


def row(shared, name):
    case, fit = reference_fit(shared, name)
    gaps = []
    for key, ours in estimates(fit).items():
        if isinstance(theirs := case.get(key), dict):
            gaps += list(ours()[list(theirs)] - list(theirs.values()))
        elif theirs is not None:
            gaps += list(np.asarray(ours()) - theirs)
    return {
        "Case": name,
        "Model": case["options"].get("model", "graded"),
        "Reference": next(source for start, source in SOURCES.items() if case["source"].startswith(start)),
        "Its log-likelihood": f"{case['loglik']:.3f}" if "loglik" in case else f"at least {case['loglik_at_least']}",
        "longirt's": f"{fit.loglik:.3f}",
        "Estimates compared": len(gaps),
        "Largest difference": f"{np.abs(gaps).max():.4f}" if gaps else "",
    }


def table(shared):
    return pd.DataFrame(row(shared, name) for name in CASES)
