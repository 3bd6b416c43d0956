"""Editing a params.yaml without losing its comments or layout."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ruamel.yaml import YAML, CommentedMap

from knowtrace.core.files import write_text


@contextmanager
def edit_params(path: Path) -> Iterator[CommentedMap]:
    """Yield the content of `path`, and write it back."""
    yaml, text = YAML(), io.StringIO()
    yaml.width, yaml.preserve_quotes = 1000, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    content = yaml.load(path)
    yield content
    yaml.dump(content, text)
    write_text(path, text.getvalue())
