"""The page of private settings."""

import msgspec

from parties.core.limits import Limits
from tests.helpers.reference.markdown import document, field_row, table
from vfl.config.fields import fields_of
from vfl.config.settings import GROUPS, Machine, Measuring, Paths
from vfl.tables.options import TableOptions

HEADINGS = {
    Paths: "Files and folders",
    TableOptions: "Reading the table",
    Limits: "Limits and consents",
    Machine: "The machine",
    Measuring: "Evaluating and calibrating",
}
INTRODUCTION = (
    "A private setting stays with its party. Each is a flag with hyphens for its underscores, a "
    "keyword in Python, and a key in a TOML file for `--settings` or under a table of a "
    "[policy](job-and-policy.md#the-policy-file). A flag overrides the file, and paths in a file "
    "are relative to it.",
    "When one command runs all parties, a setting is for all of them, unless its value starts "
    "with a party's name: `--id telco=msisdn`, or `--monotone telco=calls=-1`. A column that is "
    "named for all parties, as in `--drop zip,phone`, is for whoever has it.",
)


def page():
    blocks = []
    for group in GROUPS:
        defaults = msgspec.structs.asdict(group())
        rows = [field_row(name, field, defaults[name]) for name, field in fields_of(group).items()]
        header = ("Setting", "Values", "Default", "Meaning")
        blocks += [f"## {HEADINGS[group]}", table(header, rows)]
    return document("Private settings", *INTRODUCTION, *blocks)
