"""The summary of a model that a notebook shows."""

from collections.abc import Mapping
from typing import Any

import jinja2

from vfl.reports.report.wording import figure
from vfl.store.folder import RunFolder

_MAX_FEATURES = 8

# It sets no colour, so that it suits light and dark themes. `tex2jax_ignore` and `mathjax_ignore`
# keep a notebook from typesetting whatever lies between two dollar signs in users' names.
_TEMPLATE = """\
<div class="tex2jax_ignore mathjax_ignore">
<p><code>{{ call }}</code> &mdash; {{ state }}</p>
<div style="display: flex; flex-wrap: wrap; gap: 2em; align-items: flex-start">
{% for title, rows in tables.items() if rows %}
<table>
<tr><th colspan="2" style="text-align: left">{{ title }}</th></tr>
{% for name, value in rows %}
<tr>
<td style="text-align: left">{{ name }}</td>
<td style="text-align: left">{{ value }}</td>
</tr>
{% endfor %}
</table>
{% endfor %}
</div>
</div>
"""

_Rows = list[tuple[str, str]]


def summary_html(call: str, state: str, folder: RunFolder | None = None) -> str:
    """Describe a model: its constructor's `call`, its `state`, and what its `folder` records.

    A notebook is saved with its outputs and handed on. So this shows no setting, path or address,
    and nothing from another party's folder.
    """
    template = jinja2.Template(_TEMPLATE, autoescape=True, trim_blocks=True)
    return template.render(call=call, state=state, tables=_tables(folder) if folder else {})


def _tables(folder: RunFolder) -> dict[str, _Rows]:
    summary = folder.summary()
    roles = folder.manifest().roles
    parties = [name if name == role else f"{name} ({role})" for name, role in roles.items()]
    facts = summary.facts_to_show()
    measure = facts.pop("importance", None)
    partners = {f"{name} (partner)": value for name, value in summary.partner_importance.items()}
    importance = [*summary.importance.items(), *partners.items()]
    importance.sort(key=lambda pair: pair[1], reverse=True)
    features = _rows(dict(importance[:_MAX_FEATURES]))
    if len(importance) > _MAX_FEATURES:
        features.append((f"and {len(importance) - _MAX_FEATURES:,} more", ""))
    return {
        "Training": _rows({"parties": ", ".join(parties)} | facts),
        f"Importance ({measure})" if measure else "Importance": features,
    }


def _rows(figures: Mapping[str, Any]) -> _Rows:
    return [(name, figure(value)) for name, value in figures.items()]
