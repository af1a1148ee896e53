import re

import pytest
from typer.testing import CliRunner

from tests.helpers.surface import main_command
from vfl.cli.app import app

COMMANDS = main_command().commands


def shown(*arguments):
    result = CliRunner().invoke(app, arguments, prog_name="vfl", terminal_width=100)
    assert result.exit_code == 0, result.output
    return result.output


def test_every_command_has_a_group_and_a_whole_sentence():
    text = shown("--help")
    assert "Other:" not in text and "..." not in text.partition("Options:")[2]
    assert set(COMMANDS) <= {line.split()[0] for line in text.splitlines() if line.strip()}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_is_short_and_still_names_every_flag(name):
    short = shown(name, "--help")
    whole = shown(name, "-h", "all")
    assert len(short.splitlines()) <= 85
    flags = {flag for one in COMMANDS[name].params for flag in one.opts if flag.startswith("--")}
    assert flags <= set(short.split()) and flags <= set(whole.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_leads_with_a_few_options(name):
    first_section = shown(name, "--help").partition("\nOptions:\n")[2].partition("\n\n")[0]
    leading = re.findall(r"^  (-\S+)", first_section, re.M)
    assert 1 <= len(leading) <= 12
    if name == "train":
        assert {"--active", "--passive", "--id", "--label", "--out"} <= set(leading)
        assert "--init-model" not in leading


def test_a_topic_describes_its_own_options():
    assert "Least hessian sum" not in shown("train", "--help")
    trees = shown("train", "--help", "trees")
    linear = shown("tune", "--help", "linear")
    assert "Least hessian sum" in trees and "--woe" not in trees and "--encoding" not in trees
    assert "--woe" in linear and "--reg-lambda" in linear and "--gamma" not in linear
    assert shown("train", "--help", "nonsense") == shown("train", "--help")


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_shows_no_python_type_and_writes_defaults_one_way(name):
    text = shown(name, "--help", "all")
    assert "<path>" not in text and "<str>" not in text and "[default:" not in text
