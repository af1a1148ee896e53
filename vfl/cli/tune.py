"""`vfl tune`."""

from typing import Annotated, Any

import typer

from parties.tuning.search import SearchFile
from protocol.errors import InputError
from protocol.text import Option
from vfl.cli.app import app
from vfl.cli.options import Command, Flag, given_values, parameter_flags, with_options
from vfl.cli.results import print_leaderboard, print_summary
from vfl.cli.runners import NewRunOptions, new_run_command
from vfl.cli.train import Overwrite, Resume, Validation
from vfl.config.algorithms import ALGORITHMS
from vfl.config.fields import fields_of
from vfl.tasks.requests import TrainRequest

_SEARCH = "The search"
_VERTICAL = [algorithm for algorithm in ALGORITHMS if not algorithm.horizontal]


def _option(metavar: str, text: str, section: str | None = None, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=section)


def _with_search_and_parameters(command: Command) -> Command:
    fields = fields_of(SearchFile)
    plain = [name for name in fields if name not in ("grid", "ranges")]
    search = [Flag.of(fields[name], _SEARCH, "") for name in plain]
    vertical = {name for algorithm in _VERTICAL for name in fields_of(algorithm.parameters)}
    names = vertical - fields.keys()
    parameters = [option for option in parameter_flags() if option.name in names]

    def fill(typed: dict[str, Any]) -> dict[str, Any]:
        return {
            "search": given_values(search, typed),
            "parameters": given_values(parameters, typed),
        }

    options = [option.parameter() for option in search + parameters]
    return with_options(command, [], options, ["search", "parameters"], fill)


@app.command()
@new_run_command
@_with_search_and_parameters
def tune(
    search: dict[str, Any],
    parameters: dict[str, Any],
    options: NewRunOptions,
    algorithm: Annotated[
        str | None, _option("|".join(entry.name for entry in _VERTICAL), "[secureboost]")
    ] = None,
    out: Annotated[str | None, _option("FOLDER", "The best model's run folder. [run]")] = None,
    validation: Validation = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    grid: Annotated[
        list[str] | None, _option("NAME=A,B,C", "A parameter's values; repeat for more.", _SEARCH)
    ] = None,
    ranges: Annotated[
        list[str] | None,
        _option("NAME=LOW:HIGH[:log]", "A parameter to draw at random.", _SEARCH, "--range"),
    ] = None,
) -> None:
    """Search for the best parameters, and train that model.

    \b
      vfl tune --active bank.csv --passive telco.csv --label y \\
        --grid depth=2,3,4 --grid learning_rate=0.1,0.3 --folds 3 --out tuned
      vfl tune job.toml --data bank.csv --label y \\
        --range learning_rate=0.03:0.5:log --trials 8 --walk-forward 3 --split-by month

    The ids are aligned once. --out is an ordinary run, with leaderboard.csv in the active party's
    folder. A parameter that is not searched is set as for `vfl train`.

    A search has at most 1,000 trials, and of equal ones the earlier wins. It cannot vary the
    objective, the seed, the validation rows, --unmatched, --exclude, the scheme, the key or the
    arbiter. After folds with early stopping, the winner gets the mean number of rounds that its
    fits kept.
    """
    if grid:
        values = _pairs(Option("grid"), "A,B,C", grid)
        search["grid"] = {name: _items(text) for name, text in values.items()}
    if ranges:
        search["ranges"] = _pairs(Option("range"), "LOW:HIGH", ranges)
    if varied := parameters.keys() & {*search.get("grid", ()), *search.get("ranges", ())}:
        raise InputError("{} is searched, so leave out {}", min(varied), Option(min(varied)))
    is_one_party = options.job or options.name or options.data or options.identity
    if not (is_one_party or (options.active and options.passive)):
        raise InputError(
            "give {} and at least one {} file, or a job file", Option("active"), Option("passive")
        )
    opening, saved = options.training_runner(
        algorithm=algorithm, parameters=parameters, out=out, validation=validation, search=search
    )
    with opening as runner:
        summary = runner.run(TrainRequest(resume=resume, overwrite=overwrite))
    print_leaderboard(summary)
    print_summary(summary, saved)


def _pairs(option: Option, form: str, texts: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, sign, value = text.partition("=")
        name = name.strip().replace("-", "_")
        if not sign:
            raise InputError("{} takes NAME={}, not {!r}", option, form, text)
        if name in pairs:
            raise InputError("{} names {} twice", option, name)
        pairs[name] = value
    return pairs


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
