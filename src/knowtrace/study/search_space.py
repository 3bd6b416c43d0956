"""A model's `search` declaration as Optuna distributions."""

from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import TypeAdapter, ValidationError

from knowtrace.core.errors import KnowtraceError
from knowtrace.models.base import Model


def make_distributions(model: type[Model]) -> dict[str, BaseDistribution]:
    """A tuple is a range, of integers if its setting takes no other numbers, and a list is a set of choices."""
    distributions: dict[str, BaseDistribution] = {}
    for key, values in model.Settings.search.items():
        if key not in model.Settings.model_fields:
            raise KnowtraceError(f"the search space of {model.name()} has the key {key}, which is not a setting")
        match values:
            case list([_, *_]):
                distributions[key] = CategoricalDistribution(range(len(values)))  # a choice may itself be a list
            case tuple([int(low), int(high)]) if low < high and not _accepts_floats(model, key, high - 0.5):
                distributions[key] = IntDistribution(low, high, log=low > 0)
            case tuple([int() | float() as low, int() | float() as high]) if low < high:
                distributions[key] = FloatDistribution(low, high, log=low > 0)
            case _:
                raise KnowtraceError(
                    f"search[{key!r}] of {model.name()} is {values!r}; "
                    "expected a tuple (low, high) with low < high, or a non-empty list of choices"
                )
    return distributions


def _accepts_floats(model: type[Model], key: str, value: float) -> bool:
    annotation: Any = model.Settings.model_fields[key].annotation
    try:
        TypeAdapter(annotation).validate_python(value)
    except ValidationError:
        return False
    return True


def encode_settings(model: type[Model], settings: dict[str, Any]) -> dict[str, Any]:
    """Optuna's parameters for `settings`. Raises ValueError if a value is not among its choices."""
    space = model.Settings.search
    return {key: space[key].index(x) if isinstance(space[key], list) else x for key, x in settings.items()}


def decode_settings(model: type[Model], parameters: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `encode_settings`, with floats rounded to two significant digits."""
    space = model.Settings.search
    return {
        key: space[key][x] if isinstance(space[key], list) else float(f"{x:.2g}") if isinstance(x, float) else x
        for key, x in parameters.items()
    }
