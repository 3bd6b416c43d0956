"""One reader per source. Each takes a `ReadRequest` and returns a `RawLog`, or yields several."""
