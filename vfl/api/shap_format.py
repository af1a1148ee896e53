"""An explanation as a `shap.Explanation`, which shap's own plots draw."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from parties.core.labels import Target
from protocol.errors import InputError

if TYPE_CHECKING:
    import shap

_PRIVATE = "(private)"  # shown where a plot would print a partner's value
_MISSING = "(missing)"  # shap cannot sort a column that holds both text and NaN


def require_shap() -> None:
    """Raise InputError if shap is missing. Call it before partners count any row as explained."""
    try:
        import shap  # noqa: F401
    except ImportError:
        raise InputError("format='shap' needs shap: pip install 'vfl[shap]'") from None


def shap_explanation(
    reasons: pd.DataFrame, own_values: pd.DataFrame, target: Target
) -> "shap.Explanation":
    """Convert the table of an explanation. Its index becomes the `instance_names`.

    `reasons` has the ids, the bias and then the other parts, each once for every margin of a row.
    `own_values` has the active party's features, under the names of their parts.
    """
    import shap

    suffix = "" if target.width == 1 else f"[{target.classes[0]}]"
    parts = reasons.loc[:, f"bias{suffix}" :]
    explained = parts.notna().all(axis="columns").to_numpy()
    if not explained.all():
        # A single NaN would blank every plot that averages over the rows.
        warnings.warn(
            f"the explanation leaves out {(~explained).sum():,} of the {len(parts):,} rows, which "
            "a partner lacks. Its `instance_names` are the index of the rows that it has",
            stacklevel=3,
        )
    parts = parts[explained]
    names = [name.removesuffix(suffix) for name in parts.columns[target.width :: target.width]]
    values = parts.to_numpy(float, copy=True)
    if target.width > 1:
        values = values.reshape(len(parts), -1, target.width)

    own = pd.DataFrame({name: _plottable(column) for name, column in own_values.items()})
    own = own.reindex(np.flatnonzero(explained))
    return shap.Explanation(
        values=values[:, 1:],
        base_values=values[:, 0],
        data=own.reindex(columns=names).to_numpy(copy=True),
        display_data=own.reindex(columns=names, fill_value=_PRIVATE).to_numpy(object),
        instance_names=parts.index.tolist(),
        feature_names=names,
        output_names=list(target.classes) if target.width > 1 else None,
    )


def _plottable(column: pd.Series) -> pd.Series:
    """Return a feature as numbers or text, which is all that shap draws. A date becomes a year."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.astype(object).where(column.notna(), _MISSING)
    if pd.api.types.is_datetime64_dtype(column):
        dates = column.dt
        return dates.year + (dates.day_of_year - 1) / (365 + dates.is_leap_year)
    return column
