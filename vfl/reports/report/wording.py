"""Template filters that format figures and names for the HTML pages."""

from collections.abc import Sequence

from vfl.console.display import duration

METRICS = {
    "auc": "AUC",
    "ks": "KS",
    "aucpr": "AUC-PR",
    "concordance": "Concordance",
    "cox_nloglik": "Partial log-loss",
    "deviance": "Deviance",
    "gini": "Gini",
    "loss": "Loss",
    "logloss": "Log-loss",
    "accuracy": "Accuracy",
    "f1": "F1",
    "rmse": "RMSE",
    "mae": "MAE",
    "custom": "Custom metric",
    "gradient": "Size of the gradient",
}


def figure(value: object, sign: str = "") -> str:
    """Format a number to four significant digits. A `sign` of "+" marks positive numbers."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and 999.95 <= abs(value) < 1e15):
        return f"{value:{sign},.0f}"
    if isinstance(value, float):
        return f"{value:{sign}#.4g}" if value else "0"
    return "" if value is None else str(value)


def score(value: float, metric: str, sign: str = "") -> str:
    """Format a metric. Errors are in the label's units and of any size; the others are near 1."""
    return figure(value, sign) if metric in ("rmse", "mae", "deviance") else f"{value:{sign}.3f}"


def in_sentence(metric: str) -> str:
    """Return a metric's name for the middle of a sentence, where only some keep their capital."""
    name = METRICS.get(metric, metric)  # or else a function's name
    return name if name.isupper() or name.startswith("Gini") else name.lower()


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.1%}"


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value < 10 else duration(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], max_names: int = 3) -> str:
    """Join names, as in "a, b and c" or "a, b and 7 others"."""
    if len(names) > max_names:
        names = [*names[: max_names - 1], f"{len(names) - max_names + 1:,} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def clipped(text: str, max_length: int) -> str:
    """Shorten text to one line of at most `max_length` characters."""
    text = " ".join(text.split())
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def setting(value: object) -> str:
    """Format a parameter or a setting in full, since a reader may want to repeat it."""
    if isinstance(value, dict):
        return "; ".join(f"{name}={setting(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(setting, value))
    return figure(value) if isinstance(value, bool) else str(value)


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count} B"
