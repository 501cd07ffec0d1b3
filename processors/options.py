"""What a user may say about their tables. Whatever is left unset is detected."""

import codecs
from dataclasses import dataclass

from xltune.processors.errors import UserError, shown

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """One field for each flag of the same name. A column is a name, or a number from 0."""

    text_column: str | None = None
    text_b_column: str | None = None
    label_column: str | None = None
    label_columns: tuple[str, ...] | None = None
    id_column: str | None = None
    weight_column: str | None = None
    feature_columns: tuple[str, ...] | None = None
    group_column: str | None = None
    time_column: str | None = None
    label_separator: str | None = None
    labels: tuple[str, ...] | None = None
    is_regression: bool | None = None
    encoding: str | None = None
    separator: str | None = None
    quotechar: str | None = None  # "" or "none": quotes are ordinary text
    header: bool | None = None
    skip_bad_rows: bool = False
    unseen_labels: bool = False  # no flag: a dev row of a single-label task may have a label that the task lacks
    joins_title: bool = False  # no flag: a title or a subject is read with its body
    is_part: bool = False  # no flag: these are a few rows of a stream, too few to show how it writes dates

    def __post_init__(self) -> None:
        for name in ("separator", "label_separator"):
            value = getattr(self, name)
            object.__setattr__(self, name, _SEPARATOR_NAMES.get(value.lower(), value) if value else None)
        if self.quotechar and self.quotechar.lower() == "none":
            object.__setattr__(self, "quotechar", "")

        if self.separator and (len(self.separator) > 1 or self.separator in "\r\n"):
            raise UserError(
                f"--separator={shown(self.separator)} must be one character, or tab, space, comma, semicolon or pipe."
            )
        if self.quotechar and (len(self.quotechar) > 1 or self.quotechar.isspace() or self.quotechar == self.separator):
            raise UserError(
                f"--quotechar={shown(self.quotechar)} must be one character other than the separator, or none."
            )
        if self.is_regression and (self.labels or self.label_separator):
            raise UserError("--is_regression predicts one number, so leave out --labels and --label_separator.")
        if self.label_columns and (self.is_regression or self.label_column is not None):
            raise UserError(
                "--label_columns has a 0/1 column for each label, so leave out --label_column and --is_regression."
            )
        if self.label_columns and len(self.label_columns) < 2:
            raise UserError(f"--label_columns needs two columns or more. Use --label_column={self.label_columns[0]}.")
        if self.encoding:
            try:
                codecs.lookup(self.encoding)
                "".encode(self.encoding)  # refuses codecs that are not for text, such as hex
            except (LookupError, UnicodeError):
                raise UserError(
                    f"--encoding={shown(self.encoding)} is unknown. Examples are utf-8, utf-16, cp1252 and gb18030."
                ) from None
