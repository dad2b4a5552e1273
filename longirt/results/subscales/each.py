"""A result of one trait, computed for each of several and put together."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate

from longirt.results.core.fitted import Fitted
from longirt.results.core.refit import with_options
from longirt.results.subscales.tables import together


def fitted_alone(fit: Fitted, trait: str) -> Fitted:
    """By the same method. It is kept with the fit."""
    return with_options(fit.subscales[trait])


def for_each_trait[**Arguments, Result](
    result: Callable[Concatenate[Fitted, Arguments], Result], *, refitted: bool = False
) -> Callable[Concatenate[Fitted, Arguments], Result]:
    """The same function, for a fit of several traits. `refitted` is for tests that need a trait's own maximum."""

    @wraps(result)
    def of_several(fit: Fitted, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        parts = {name: fitted_alone(fit, name) if refitted else part for name, part in fit.subscales.items()}
        return together({name: result(part, *arguments, **keywords) for name, part in parts.items()})

    return of_several
