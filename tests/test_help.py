"""Every ``--help``, as a terminal of 80 columns shows it."""

import re

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from tests.deploy.manifests import APPS


def commands(words, command):
    yield pytest.param(words, command, id=" ".join(words))
    for name, each in getattr(command, "commands", {}).items():
        yield from commands((*words, name), each)


@pytest.mark.parametrize(
    ("words", "command"), [each for name, app in APPS.items() for each in commands((name,), get_command(app))]
)
def test_help_explains_everything_in_whole_sentences(words, command):
    result = CliRunner().invoke(APPS[words[0]], [*words[1:], "--help"], env={"COLUMNS": "80"})
    assert result.exit_code == 0 and command.help
    assert [each.name for each in command.params if not (each.help or each.hidden)] == []
    usage, _, rest = result.output.partition("\n")
    assert not re.search(r"\.\.\.[]}]\.\.\.", usage)
    assert "..." not in rest.partition("\nCommands:")[2], "a summary is cut short"
    assert not re.search(r"--[\w-]+ <(int|float|str|path)\b", rest), "an option does not say what it takes"
