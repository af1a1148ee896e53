"""The conversion of a Polars or Arrow table to the pandas DataFrame that all other code takes."""

import sys
from typing import Any

from protocol.errors import InputError


def is_frame(source: object) -> bool:
    """Whether `source` is a table of pandas, Polars or Arrow, or offers itself as an Arrow one."""
    polars = sys.modules.get("polars")
    is_lazy = polars is not None and isinstance(source, polars.LazyFrame)
    return is_lazy or hasattr(type(source), "__arrow_c_stream__")


def as_pandas(source: Any) -> Any:
    """Convert a Polars or Arrow table, and return anything else as it is."""
    if not is_frame(source):
        return source
    import pandas as pd
    import pyarrow as pa

    if isinstance(source, pd.DataFrame | pd.Series):
        return source

    def exact_type(kind: pa.DataType) -> pd.ArrowDtype | None:
        """Keep Arrow's type where pandas' own would lose something, as an integer's last digits."""
        is_plain = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
        return pd.ArrowDtype(kind) if is_plain else None

    try:
        is_polars = type(source).__module__.startswith("polars.")
        table = source.lazy().collect().to_arrow() if is_polars else pa.table(source)
        for position, field in enumerate(table.schema):
            if getattr(field.type, "extension_name", None) == "arrow.uuid":
                texts = [value and str(value) for value in table[position].to_pylist()]
                table = table.set_column(position, field.name, pa.array(texts, pa.string()))
            elif pa.types.is_dictionary(field.type):  # older pyarrow refuses Polars' unsigned codes
                signed = table[position].cast(pa.dictionary(pa.int32(), field.type.value_type))
                table = table.set_column(position, field.name, signed)
        return table.to_pandas(types_mapper=exact_type)
    except MemoryError:
        raise
    except Exception as error:  # a lazy table runs its whole plan here
        raise InputError(f"the {type(source).__name__} cannot be read: {error}") from None
