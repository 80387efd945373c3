"""The earlier name of `tables.rows`."""

from twogate.data.tables.rows import lines_of, split

__all__ = ["lines_of", "split"]
