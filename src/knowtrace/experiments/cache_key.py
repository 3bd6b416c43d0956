"""The cache key: a hash of JSON values that is the same on every machine and Python version."""

import hashlib
import json
from typing import Any


def canonicalise(value: Any) -> Any:
    """Sort keys and write 1.0 as 1, so that reordering settings or respelling a default changes no key."""
    match value:
        case dict():
            return {key: canonicalise(value[key]) for key in sorted(value)}
        case list() | tuple():
            return [canonicalise(item) for item in value]
        case float() if value.is_integer():
            return int(value)
    return value


def compute_key(value: Any) -> str:
    return hashlib.sha256(json.dumps(canonicalise(value)).encode()).hexdigest()[:16]
