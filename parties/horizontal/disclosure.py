"""The checks by which a client refuses to expose its data unless its owner consents.

Secure sums hide a client's numbers among those of the other clients, so they hide nothing if there
is only one other. Nor do they hide text: every party reads the agreed categories and classes.

In a sum of two, each client can subtract its own part. That gives the other's counts, means and
updates, and an update from few rows can be enough to rebuild those rows.

One person can have many rows, so `min_category_count` does not protect a name. A client therefore
also judges each column of text by its name and the look of its values. Under differential privacy
only the name is judged, and a noisy threshold decides which values are proposed.
"""

import re
from collections.abc import Collection

from parties.core.context import Context
from parties.core.labels import class_key
from parties.core.limits import Limits
from parties.horizontal.parameters import GradientParameters, HorizontalParameters
from protocol.errors import InputError, LimitError
from protocol.text import Option, Text

MIN_CLIENTS_TO_HIDE = 3  # the clients in a sum from which none can work out another's part

# Up to _FEW_VALUES distinct values pass for categories, and over _MANY_VALUES never do. Between
# the two, they do if the average value has _ROWS_PER_CATEGORY rows.
_FEW_VALUES = 20
_MANY_VALUES = 100
_ROWS_PER_CATEGORY = 20

_PERSONAL_WORDS = re.compile(
    r"id|(first|last|full|sur|user)?name|e?mail|phone|address|patient|customer|person|user"
)
_EMAIL_ADDRESS = re.compile(r"\w@[\w-]+\.\w")
_PLAIN_CLASSES = {"yes", "no", "true", "false", *range(-1, 11)}


def check_limits(limits: Limits, epsilon: float | None, delta: float = 0.0) -> None:
    """Refuse a job that breaks a client's limits, and limits that would do nothing."""
    limits.check_privacy(epsilon, delta)
    if limits.max_epsilon is None and limits.max_delta != Limits().max_delta:
        raise InputError("{} does nothing without {}", Option("max_delta"), Option("max_epsilon"))
    for limit in ("min_overlap", "min_node_rows", "min_bin_rows", "max_bins"):
        if getattr(limits, limit) != getattr(Limits(), limit):
            raise InputError(f"{limit} is for vertical jobs: a client's rows only enter sums")


def allows_two_clients(parameters: HorizontalParameters, limits: Limits) -> bool:
    """Return whether a client joins a sum with just one other, which then learns its part."""
    if isinstance(parameters, GradientParameters) and (
        parameters.dp_epsilon is not None or parameters.insecure_plain_sums
    ):
        return True
    return limits.allow_two_clients


def min_clients_in_sum(parameters: HorizontalParameters, limits: Limits) -> int:
    """Return the number of clients in the smallest sum that a client joins."""
    job_minimum = parameters.min_clients if isinstance(parameters, GradientParameters) else 2
    return (
        job_minimum
        if allows_two_clients(parameters, limits)
        else max(job_minimum, MIN_CLIENTS_TO_HIDE)
    )


def check_client_count(parameters: HorizontalParameters, context: Context) -> None:
    """Refuse a job of two clients, unless this client allows sums of two."""
    clients = list(context.roles.values()).count("client")
    if clients == 2 and not allows_two_clients(parameters, context.limits):
        raise LimitError(two_clients_text(parameters), "allow_two_clients")


def two_clients_text(parameters: HorizontalParameters) -> Text:
    """Return the message that says why two clients are too few, and what to do."""
    privacy = Text()
    if isinstance(parameters, GradientParameters):
        privacy = Text(", set {}", Option("dp_epsilon"))
    return Text(
        "with two clients, each can subtract its own part from a sum and so learns the other's "
        "counts, means and updates. Add a third client{}, or have each client consent with {}",
        privacy,
        Option("allow_two_clients", True),
    )


def check_column_name(column: str, limits: Limits) -> None:
    """Refuse to name the values of a column such as `patient` or `customerId`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column)
    if words and _PERSONAL_WORDS.fullmatch(words[-1].lower()):
        _require_consent(column, "is named like an identifier", limits)


def check_categories(column: str, distinct: Collection[str], rows: int, limits: Limits) -> None:
    """Refuse to name values that look like identifiers or free text, however often some recur."""
    if reason := _sign_of_identifiers(distinct, rows):
        _require_consent(column, reason, limits)
    check_column_name(column, limits)


def check_classes(label: str, classes: Collection[str], rows: int) -> None:
    """Refuse to name classes that look like identifiers or free text.

    The caller skips this check if the label's owner has consented.
    """
    if reason := _sign_of_identifiers(classes, rows):
        raise LimitError(
            Text(
                "label {!r} {}, so it may identify people, and every party would see its values. "
                "Check {}, declare the classes with {}, or consent with {}",
                label,
                reason,
                Option("label"),
                Option("classes"),
                Option("allow_categories", label, quoted=True),
            ),
            "allow_categories",
        )


def is_plain_class(label: str) -> bool:
    """Return whether a class identifies nobody however rare it is: a small code, yes or no."""
    return class_key(label.lower()) in _PLAIN_CLASSES


def _sign_of_identifiers(distinct: Collection[str], rows: int) -> str | None:
    """Return why these values look like identifiers, or None if they do not."""
    count = len(distinct)
    if count > _MANY_VALUES or count > max(_FEW_VALUES, rows / _ROWS_PER_CATEGORY):
        return f"has {count:,} different values in {rows:,} rows"
    if any(map(_EMAIL_ADDRESS.search, distinct)):
        return "holds email addresses"
    return None


def _require_consent(column: str, reason: str, limits: Limits) -> None:
    if column not in limits.allow_categories:
        raise LimitError(
            Text(
                "column {!r} {}, so it may identify people, and every party would see its "
                "frequent values. Leave it out with {}, declare its public values with {}, or "
                "consent with {}",
                column,
                reason,
                Option("drop", column, quoted=True),
                Option("categories"),
                Option("allow_categories", column, quoted=True),
            ),
            "allow_categories",
        )
