"""One self-contained HTML page, with no script and no external resource."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import jinja2

from knowtrace.report.document import Block


def render_page(blocks: Sequence[Block], statistics_blocks: Sequence[Block]) -> str:
    """`statistics_blocks` follow `blocks` in a collapsed section."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["instance_of"] = lambda value, class_name: type(value).__name__ == class_name
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template("page.html.jinja").render(blocks=blocks, statistics_blocks=statistics_blocks)
