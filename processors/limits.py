"""Bounds on input, far above real use, so that a damaged or hostile file is refused quickly and in bounded memory."""

FIELD_CHARS = 10_000_000  # one text
ROW_CHARS = 32_000_000  # one line, row or JSON value
COLUMNS = 16_384
LABELS = 10_000
LABEL_CHARS = 1_000
JSON_DEPTH = 100  # and YAML's
YAML_VALUES = 500_000  # with every alias written out. A text counts once more for each 64 of its characters.
FREE_CELLS = 10_000_000  # up to here, records may make a table of any size
CELL_RATIO = 500  # beyond it, the cells of that table for each value that the records have

GZIP_FREE_BYTES = 128 << 20  # up to here, any compression ratio is accepted
GZIP_RATIO = 200
ARCHIVE_BYTES = 4 << 30
ARCHIVE_MEMBERS = 1_000_000
WORKBOOK_BYTES = 512 << 20
WORKBOOK_CELLS = 20_000_000
ROW_GROUP_BYTES = 2 << 30
