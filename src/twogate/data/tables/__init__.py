"""Tables: from a file to cells, and from cells to numbers and times."""

from twogate.data.tables.loading import read_table
from twogate.data.tables.reader import TableReader
from twogate.data.tables.table import Source, Table, as_text, as_written, fold

__all__ = ["Source", "Table", "TableReader", "as_text", "as_written", "fold", "read_table"]
