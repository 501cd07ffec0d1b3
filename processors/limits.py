"""Bounds on input, far above real use, so that a damaged or hostile file is refused quickly and in bounded memory."""

FIELD_CHARS = 10_000_000  # one text
ROW_CHARS = 32_000_000  # one line, row or JSON value
COLUMNS = 16_384
LABELS = 10_000
LABEL_CHARS = 1_000
JSON_DEPTH = 100

GZIP_FREE_BYTES = 128 << 20  # up to here, any compression ratio is accepted
GZIP_RATIO = 200
ARCHIVE_BYTES = 4 << 30
ARCHIVE_MEMBERS = 1_000_000
WORKBOOK_BYTES = 512 << 20
WORKBOOK_CELLS = 20_000_000
ROW_GROUP_BYTES = 2 << 30
