"""Stage `link`: create the link through which the other stages depend on the installed package."""

from pathlib import Path

from knowtrace.core.errors import exit_on_error
from knowtrace.core.files import write_text
from knowtrace.study.directory import link_package

if __name__ == "__main__":
    with exit_on_error():
        link_package(Path())
        write_text(Path("runs/link/.gitignore"), "*\n")  # untracked like the link, so that both are missing together
