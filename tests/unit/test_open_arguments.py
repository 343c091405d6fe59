from pathlib import Path

import click
import pytest

from provision.cli.open import Target, split_words
from provision.errors import BadInput
from provision.operations.services import how_to_add


@pytest.mark.parametrize(
    ("typed", "name", "target"),
    [
        ("jupyter", None, Target("jupyter")),
        ("lab Jupyter", "lab", Target("jupyter")),
        ("tensorboard", None, Target("tensorboard")),
        ("tensorboard 2024", None, Target("tensorboard", "2024")),
        ("lab tensorboard gs://Runs/a", "lab", Target("tensorboard", "gs://Runs/a")),
        ("8000", None, Target(port=8000)),
        ("lab 8000", "lab", Target(port=8000)),
    ],
)
def test_the_name_is_told_from_what_to_open(typed, name, target):
    assert split_words(tuple(typed.split())) == (name, target)


@pytest.mark.parametrize("typed", ["", "lab", "lab jupiter", "jupyter x", "tensorboard a b", "80 81", "0", "9" * 5000])
def test_anything_else_is_refused(typed):
    with pytest.raises((click.UsageError, BadInput)):
        split_words(tuple(typed.split()))


@pytest.mark.parametrize(
    ("requirements", "step"),
    [
        ([], "`requirements: [jupyterlab]`"),
        (["numpy"], "`jupyterlab` to the list of `requirements`"),
        (Path("/p/uv.lock"), "`uv add jupyterlab`"),
        (Path("/p/poetry.lock"), "`poetry add jupyterlab`"),
        (Path("/p/requirements.txt"), "the line `jupyterlab` to requirements.txt"),
        (Path("/p/pyproject.toml"), "the dependencies in pyproject.toml"),
    ],
)
def test_the_line_to_add_suits_the_project(requirements, step):
    assert step in how_to_add("jupyterlab", requirements)
