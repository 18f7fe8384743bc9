"""Prints a pin for the oldest release of each library that pyproject.toml lets tilery run with."""

from pathlib import Path

import tomllib


def oldest_releases():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = project["dependencies"] + extras["torch"] + extras["transformers"]
    return sorted({tuple(requirement.split(">=")) for requirement in wanted})


if __name__ == "__main__":
    for name, version in oldest_releases():
        print(f"{name}=={version}")
