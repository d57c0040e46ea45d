"""Stops a build that would succeed with the code missing. The rest is in pyproject.toml."""

from pathlib import Path

from setuptools import setup

for folder in ("events", "projections", "services"):
    if not (Path(__file__).parent / "src" / "wakeline" / folder / "__init__.py").is_file():
        raise SystemExit(
            f"src/wakeline/{folder} does not lead to the {folder} folder. "
            "Build from the whole repository, with its symbolic links."
        )

setup()
