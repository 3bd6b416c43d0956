"""One section of the report per module. Its `make_blocks` yields blocks that are independent of the output format."""
