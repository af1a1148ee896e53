"""The page of messages, with what each shows its receiver."""

import inspect
from itertools import groupby

from protocol.messages.base import Message
from tests.helpers.reference.markdown import document, one_line, table
from vfl.reports.audit import PROTECTIONS, message_kinds

INTRODUCTION = (
    "These are all the messages that parties exchange, with what each shows its receiver. "
    "`vfl audit` lists those of one run, and [Security](../security.md) says what can be inferred "
    "from them. TLS hides every message from outsiders. The protection says what else hides it:"
)


def page():
    blocks = [table(("Protection", "Meaning"), list(PROTECTIONS.items()))]
    messages = list(set(message_kinds().values()) - {Message})
    messages.sort(key=lambda message: (message.__module__, message.__name__))
    for module, members in groupby(messages, inspect.getmodule):
        rows = [
            (f"`{message.__name__}`", message.protection, one_line(message.__doc__))
            for message in members
        ]
        blocks += [
            f"## {module.__name__}",
            one_line(module.__doc__.partition("\n\n")[0]),
            table(("Message", "Protection", "Content"), rows),
        ]
    return document("Messages", INTRODUCTION, *blocks)
