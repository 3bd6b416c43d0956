"""The source of a study's own model, which its cache key covers because no golden test does."""

import ast
import hashlib
import tokenize
from collections.abc import Iterator
from pathlib import Path


def find_model_sources(model_file: Path) -> list[Path]:
    """`model_file` and the modules under its directory that it imports, directly or transitively."""
    sources: set[Path] = set()
    unvisited = [model_file]
    while unvisited:
        if (source := unvisited.pop()) not in sources:
            sources.add(source)
            unvisited += _find_local_imports(source, model_file.parent)
    return sorted(sources)


def _find_local_imports(source: Path, root: Path) -> Iterator[Path]:
    """Relative imports, and absolute imports that start with the name of `root`."""
    for node in ast.walk(ast.parse(source.read_bytes(), source)):
        if isinstance(node, ast.Import):
            package, names = root.parent, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = source.parents[node.level - 1] if node.level else root.parent
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            path = package
            for part in filter(None, name.split(".")):
                path /= part
                for candidate in (path.with_suffix(".py"), path / "__init__.py"):
                    if candidate.is_relative_to(root) and candidate.is_file():
                        yield candidate


def compute_source_hash(model_file: Path) -> str:
    """Independent of comments, blank lines, line endings, the study's location and the Python version."""
    digest = hashlib.sha256()
    for source in find_model_sources(model_file):
        digest.update(f"{source.relative_to(model_file.parent).as_posix()}\0{_strip_comments(source)}\0".encode())
    return digest.hexdigest()


def _strip_comments(source: Path) -> str:
    """The source text, not its syntax tree or tokens, which differ between Python versions."""
    with tokenize.open(source) as file:
        lines = file.readlines()
    for token in tokenize.generate_tokens(iter(lines.copy()).__next__):
        if token.type in (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE):  # none occurs inside a string literal
            row, column = token.start
            code = lines[row - 1][:column].rstrip()
            lines[row - 1] = code and f"{code}\n"
    return "".join(lines)
