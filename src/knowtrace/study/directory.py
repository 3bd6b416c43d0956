"""Creating a study's directory, and keeping it linked to the installed package."""

import shutil
import subprocess
from pathlib import Path

from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import compute_sha256, read_json, require_empty_directory, write_json, write_text

STUDY_FORMAT = 1
MARKER = ".knowtrace.json"
LINK = "src/knowtrace"
STAGES = layout.PIPELINE / "stages.yaml"


def create_study(directory: Path, preset: str) -> None:
    presets = sorted(path.stem for path in (layout.PIPELINE / "presets").glob("*.yaml"))
    if preset not in presets:
        raise KnowtraceError(f"there is no preset {preset}; the presets are {', '.join(presets)}")
    require_empty_directory(directory)
    if shutil.which("git") is None:
        raise KnowtraceError("git is not installed, and a study is a git repository")
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(layout.PIPELINE / "presets" / f"{preset}.yaml", directory / layout.PARAMS)
    if (baseline := layout.PIPELINE / "baselines" / f"{preset}.json").exists():
        shutil.copyfile(baseline, directory / layout.BASELINE)
    for name in ("gitignore", "gitattributes", "dvcignore"):
        shutil.copyfile(layout.PIPELINE / f"study.{name}", directory / f".{name}")
    with (directory / ".gitignore").open("a", encoding="utf-8") as ignore_file:
        ignore_file.write(f"/{LINK}\n")
    _copy_stages(directory)
    refresh_study(directory)
    _initialise_dvc(directory)


def is_study(directory: Path) -> bool:
    return (directory / "dvc.yaml").exists() and (directory / layout.PARAMS).exists()


def refresh_study(directory: Path) -> None:
    """Repair the link to the package, and update dvc.yaml unless the user has edited it."""
    if not is_study(directory):
        raise KnowtraceError(f"{directory.resolve()} is not a study: it lacks dvc.yaml or {layout.PARAMS}")
    if not (directory / MARKER).exists():  # the repository's root, which holds the package itself
        return
    marker = read_json(directory / MARKER)
    if marker.get("format") != STUDY_FORMAT:
        raise KnowtraceError(f"this study has format {marker.get('format')}; this release reads {STUDY_FORMAT}")
    link_package(directory)
    # Copies, so that `dvc plots show` works in a clone before any stage has created the link.
    for template in layout.PIPELINE.glob("*.vl.json"):
        if not (copy := directory / "pipeline" / template.name).exists():
            write_text(copy, template.read_text(encoding="utf-8"))
    if marker["dvc_yaml_sha256"] != compute_sha256(STAGES):
        if compute_sha256(directory / "dvc.yaml") == marker["dvc_yaml_sha256"]:
            _copy_stages(directory)
        else:
            print(f"dvc.yaml has your edits, so it was kept. This release's own is {STAGES}")


def link_package(study_directory: Path) -> None:
    """Point `LINK` at the installed package. The repository's root has no `MARKER` and holds the package itself."""
    link = study_directory / LINK
    if (study_directory / MARKER).exists() and link.resolve() != layout.PACKAGE:
        if link.exists() and not link.is_symlink():
            raise KnowtraceError(f"{link} should be a link to the installed package; move it away and run again")
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(layout.PACKAGE, target_is_directory=True)


def _copy_stages(directory: Path) -> None:
    shutil.copyfile(STAGES, directory / "dvc.yaml")
    # The stage `plan` depends on this directory, so git must keep it even while it is empty.
    (directory / "models").mkdir(exist_ok=True)
    (directory / "models/.gitkeep").touch()
    write_json(directory / MARKER, {"format": STUDY_FORMAT, "dvc_yaml_sha256": compute_sha256(STAGES)})


def _initialise_dvc(directory: Path) -> None:
    """Join the enclosing git repository if it would track the study; otherwise start one."""
    from dvc.repo import Repo

    # check-ignore exits with 1 for a path that its repository would track.
    is_tracked = (
        subprocess.run(["git", "check-ignore", "-q", "dvc.yaml"], cwd=directory, capture_output=True).returncode == 1
    )
    if not is_tracked:
        subprocess.run(["git", "init", "-q"], cwd=directory, check=True, capture_output=True)
    subdir = not (directory / ".git").exists()
    with Repo.init(str(directory.resolve()), subdir=subdir) as repo, repo.config.edit() as config:
        config["core"].update(analytics=False, check_update=False)
