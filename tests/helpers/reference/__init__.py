"""The generated pages of the manual's reference, and the stub of the models' constructors."""

from pathlib import Path

from tests.helpers.reference import classes, commands, messages, parameters, settings

ROOT = Path(__file__).parents[3]
CONSTRUCTORS = ROOT / "vfl/api/models.pyi"
PAGES = {
    ROOT / "docs/reference/commands.md": commands.page,
    ROOT / "docs/reference/messages.md": messages.page,
    ROOT / "docs/reference/parameters.md": parameters.page,
    ROOT / "docs/reference/python.md": classes.page,
    ROOT / "docs/reference/settings.md": settings.page,
}
