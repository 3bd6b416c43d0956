"""DVC does not follow imports, so dvc.yaml's deps are held to them here."""

import ast
import re
import tomllib
from functools import cache
from pathlib import Path

import pytest
from support import ROOT, run_command

from knowtrace.core.files import read_yaml
from knowtrace.core.layout import PACKAGE

STAGES = read_yaml(ROOT / "dvc.yaml")["stages"]
TRAINING_STAGES = {"train", "ablate", "audit", "analyse_kqn"}  # their plans hold versions, which represent their code
LAYERS = [
    "core",
    "config",
    "data",
    "kernels",
    "models",
    "training",
    "evaluation",
    "experiments",
    "analyses",
    "offline",
    "report",
    "inference",
    "api",
    "plans",
    "study",
    "stages",
    "cli",
    "__init__",
]


@cache
def find_imports(file):
    """The package's files that `file` imports."""
    names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    paths = [PACKAGE.joinpath(*name.split(".")[1:]) for name in names if name.startswith("knowtrace.")]
    return {file for path in paths for file in (path.with_suffix(".py"), path / "__init__.py") if file.exists()}


def find_transitive_imports(files):
    visited, unvisited = set(), list(files)
    while unvisited:
        if (file := unvisited.pop()) not in visited:
            visited.add(file)
            unvisited += find_imports(file)
    return visited


@pytest.mark.parametrize("stage", sorted(set(STAGES) - TRAINING_STAGES - {"link"}))
def test_a_stages_imports_are_among_its_deps(stage):
    deps = [ROOT / dep for dep in STAGES[stage].get("do", STAGES[stage])["deps"]]
    listed = [file for dep in deps for file in (dep.rglob("*.py") if dep.is_dir() else [dep]) if file.suffix == ".py"]
    entry_point = PACKAGE / f"stages/{stage}.py"
    validation_only = {PACKAGE / "plans.py"} if stage == "download" else set()
    required = find_transitive_imports({*listed, *find_imports(entry_point)} - {entry_point} - validation_only)
    assert [
        file
        for file in required | {entry_point}
        if len(ast.parse(file.read_text()).body) > 1 and not any(file.is_relative_to(dep) for dep in deps)
    ] == []


def test_ruff_targets_python_3_12_in_everything_that_a_training_worker_imports():
    targets = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
    patterns = []
    for pattern in (pattern for pattern, version in targets.items() if version == "py312"):
        prefix, alternatives, suffix = re.fullmatch(r"([^{]*)\{?([^}]*)\}?(.*)", pattern).groups()
        patterns += [prefix + alternative + suffix for alternative in alternatives.split(",")]
    entry_points = [PACKAGE / f"stages/{stage}.py" for stage in (*TRAINING_STAGES, "plan")]
    files = [file.relative_to(ROOT) for file in find_transitive_imports([*entry_points, *PACKAGE.glob("models/*.py")])]
    assert [file for file in files if not any(map(file.full_match, patterns))] == []


def test_imports_flow_one_way():
    def get_layer_index(file):
        return LAYERS.index(Path(file.relative_to(ROOT / "src/knowtrace").parts[0]).stem)

    files = (ROOT / "src/knowtrace").rglob("*.py")
    assert [
        (file, other)
        for file in files
        for other in find_imports(file)
        if get_layer_index(other) > get_layer_index(file)
    ] == []


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("plans, knowtrace.experiments.workers", {"dvc", "polars", "pandera", "pandas", "ray", "optuna"}),
        ("stages.train", {"torch", "numba"}),
        ("cli", {"torch", "dvc", "numpy"}),
    ],
)
def test_heavy_libraries_are_not_imported(module, absent):
    loaded = run_command("python", "-c", f"import sys, knowtrace.{module}; print(*sys.modules)", cwd=ROOT).split()
    assert absent & set(loaded) == set()
