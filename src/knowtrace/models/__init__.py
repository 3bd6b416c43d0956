"""The model registry: a built-in module or package, or a study's `models/<name>.py`, defines one `Model`."""

import ast
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import pkgutil
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.source_hash import compute_source_hash, find_model_sources
from knowtrace.models.base import Model

CUSTOM_MODEL_DIRECTORY = Path("models")  # in a study
CUSTOM_PACKAGE_PREFIX = "knowtrace_user_model_"
REPLICA_PACKAGE = "analyses.replicas"

# Computed on loading, so that an edit during a run cannot give the loaded class the key of the new source.
_source_hashes: WeakKeyDictionary[type[Model], str] = WeakKeyDictionary()


@cache
def _find_built_in_modules() -> dict[str, str]:
    """Each built-in model's module, by the model's name."""
    return {
        module.name: f"knowtrace.{package}.{module.name}"
        for package in ("models", REPLICA_PACKAGE)
        for module in pkgutil.iter_modules([str(layout.PACKAGE.joinpath(*package.split(".")))])
        if module.name not in ("base", "layers")
    }


def list_built_in_models() -> list[str]:
    return sorted(_find_built_in_modules())


def list_custom_models() -> list[str]:
    """A file whose name starts with an underscore is a helper module."""
    return sorted(path.stem for path in CUSTOM_MODEL_DIRECTORY.glob("[!_]*.py"))


def get_source_hash(model: type[Model]) -> str | None:
    """None unless `load_model_file` loaded `model`, and therefore None for a built-in model."""
    return _source_hashes.get(model)


def load_model(name: str) -> type[Model]:
    """A built-in model, or a custom model of the study in the working directory."""
    built_in, custom = list_built_in_models(), list_custom_models()
    if name in built_in and name in custom:
        raise KnowtraceError(f"{CUSTOM_MODEL_DIRECTORY / name}.py has the name of a built-in model; rename it")
    if name not in built_in + custom:
        raise KnowtraceError(f"there is no model {name}; the models are {', '.join(built_in + custom)}")
    if name in custom:
        return load_model_file(CUSTOM_MODEL_DIRECTORY / f"{name}.py")
    return load_built_in_model(name)


def find_model_file(name: str | os.PathLike[str]) -> Path | None:
    """The file that `name` selects: a .py path, or a model of the study in the working directory. None if built in."""
    if name in list_built_in_models():
        return None
    if name in list_custom_models():
        return CUSTOM_MODEL_DIRECTORY / f"{name}.py"
    if (path := Path(name)).suffix != ".py":
        names = ", ".join(list_built_in_models() + list_custom_models())
        raise KnowtraceError(f"there is no model {name}; give a .py file, or one of {names}")
    if not path.is_file():
        raise KnowtraceError(f"there is no file {path}")
    return path


def load_named_model(name: str | os.PathLike[str]) -> type[Model]:
    """The model that a user's option names. A built-in name wins, as the working directory need not be a study."""
    return load_model_file(path) if (path := find_model_file(name)) else load_built_in_model(str(name))


def load_built_in_model(name: str) -> type[Model]:
    """Ignores the working directory, which need not be a study."""
    if name not in list_built_in_models():
        raise KnowtraceError(f"there is no built-in model {name}; they are {', '.join(list_built_in_models())}")
    return _find_model_class(importlib.import_module(_find_built_in_modules()[name]))


def load_model_file(path: Path) -> type[Model]:
    """The file's directory serves as its package, so that `from ._helper import …` works."""
    package = CUSTOM_PACKAGE_PREFIX + path.stem.replace(".", "_")
    spec = importlib.util.spec_from_file_location(f"{package}.{path.stem.replace('.', '_')}", path.absolute())
    if not path.is_file() or spec is None or spec.loader is None:
        raise KnowtraceError(f"{path} is not a Python file")
    _require_relative_helper_imports(path)
    for name in [name for name in sys.modules if name.startswith(f"{package}.")]:  # helpers may have been edited
        del sys.modules[name]
    package_spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
    package_spec.submodule_search_locations = [str(path.absolute().parent)]
    sys.modules[package] = importlib.util.module_from_spec(package_spec)
    importlib.invalidate_caches()
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ModuleNotFoundError as error:
        raise KnowtraceError(
            f"{path}: {error}. Install it, or save a helper as {path.with_name('_name.py')} and write "
            "`from ._name import …`"
        ) from error
    model = _find_model_class(module)
    _source_hashes[model] = compute_source_hash(path)
    return model


def _require_relative_helper_imports(path: Path) -> None:
    """An absolute import of a helper depends on `sys.path`, which differs between `knowtrace` and DVC's stages."""
    for source in find_model_sources(path):
        for node in ast.walk(ast.parse(source.read_bytes(), source)):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                continue
            for helper in (name.removeprefix(f"{CUSTOM_MODEL_DIRECTORY}.").partition(".")[0] for name in names):
                if helper.startswith("_") and any(path.with_name(helper + end).exists() for end in ("", ".py")):
                    raise KnowtraceError(
                        f"{source}, line {node.lineno}: import the helper relatively: from .{helper} import …"
                    )


def _find_model_class(module: ModuleType) -> type[Model]:
    classes = {member for _, member in inspect.getmembers(module, inspect.isclass)}
    models = [member for member in classes if issubclass(member, Model) and member.__module__ == module.__name__]
    if len(models) != 1:
        raise KnowtraceError(
            f"{module.__file__} should define one subclass of knowtrace.models.base.Model, not {len(models)}"
        )
    return models[0]
