"""The one table reader: files and DataFrames in, `parties.table.Table` out."""
