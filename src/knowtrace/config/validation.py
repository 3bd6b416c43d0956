"""Pydantic models that reject unknown keys and wrong types, with errors that name the key."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from knowtrace.core.errors import KnowtraceError


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) and cls.model_config["extra"] == "forbid" else ():
            if key not in cls.model_fields:
                close_matches = get_close_matches(str(key), cls.model_fields, n=1)
                hint = (
                    f"did you mean {close_matches[0]}?"
                    if close_matches
                    else f"the keys are {', '.join(cls.model_fields)}"
                )
                raise _UnknownKeyError(key, f"unknown key; {hint}")
        return values


class _UnknownKeyError(ValueError):
    def __init__(self, key: object, message: str) -> None:
        super().__init__(message)
        self.key = key


def parse_model[T: StrictModel](model_class: type[T], values: Any, file: object, key_prefix: str = "") -> T:
    """Validate `values`, which were read from the key `key_prefix` of `file`."""
    try:
        return model_class.model_validate(values)
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            cause = detail.get("ctx", {}).get("error")
            keys = [key_prefix, *detail["loc"], cause.key if isinstance(cause, _UnknownKeyError) else ""]
            key = ".".join(str(part) for part in keys if part != "")
            actual = "" if detail["type"] == "missing" else f" (got {detail['input']!r})"
            messages.append(": ".join(filter(None, [key, str(cause) if cause else detail["msg"] + actual])))
        raise KnowtraceError(f"{file}: " + "\n  ".join(messages)) from None
