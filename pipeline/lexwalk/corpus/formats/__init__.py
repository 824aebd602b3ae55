"""One module per format. `read_records` yields UTF-8 buffers with `RECORD_END` after a record."""
