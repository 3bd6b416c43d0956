"""Rows of tables, selected by id."""

from knowtrace.kernels.bridge import dispatch
from knowtrace.kernels.rows import reference

find_unique_ids = dispatch(reference.find_unique_ids)
lookup = dispatch(reference.lookup)
average_rows = dispatch(reference.average_rows)
compute_row_products = dispatch(reference.compute_row_products)
