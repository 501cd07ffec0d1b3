import gzip
import io
import zipfile

import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font

from xltune.processors import UserError, limits

ROWS = [("the box came late", "a"), ("a fee, and no reason", "b")]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
CSV = FRAME.to_csv(index=False).encode()


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def workbook(formatted_rows=0):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in [("text", "label"), *ROWS]:
        book.active.append(row)
    for number in range(1, formatted_rows + 1):
        book.active[f"XFD{number}"].font = Font(bold=True)
    book.save(out)
    return out.getvalue()


TABLES = {
    "a.csv": CSV,
    "a.csv.gz": gzip.compress(CSV),
    "a.json": FRAME.to_json(orient="values"),
    "a.parquet": FRAME.to_parquet(),
    "a.xlsx": workbook(),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_zip_of_one_table(read, name):
    others = {"set/": "", "set/README.txt": "About", f"__MACOSX/set/._{name}": "x", "set/.DS_Store": "x"}
    assert read("a.zip", zipped({**others, f"set/{name}": TABLES[name]})) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"train.csv": CSV, "test.csv": CSV}), r"2 files \('train.csv', 'test.csv'\).*Unpack it"),
        (zipped({"a.csv": CSV})[:-30], "damaged or cut off"),
        (zipped({"a.csv": CSV}, zipfile.ZIP_STORED).replace(b"late", b"lost"), "damaged or cut off"),
        (zipped({"a.csv": CSV}, zipfile.ZIP_BZIP2), "unusual compression"),
        (zipped({"a.zip": zipped({"a.csv": CSV})}), "holds a zip archive"),
        (zipped({"a.csv": b"\n" * (2 << 20)}), "unpacks to 2,097,152 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_zips_are_refused(read, monkeypatch, content, message):
    monkeypatch.setattr(limits, "GZIP_FREE_BYTES", 1 << 20)
    with pytest.raises(UserError, match=message):
        read("a.zip", content)


def test_cells_that_are_only_formatted_do_not_count(read):
    assert read("a.xlsx", workbook(formatted_rows=1 + limits.WORKBOOK_CELLS // limits.COLUMNS)) == ROWS


def test_arff_as_weka_writes_it(read):
    head = "% two tickets\n@RELATION r\n@ATTRIBUTE\ttext\tSTRING\n@attribute @@class@@ {a,'b c'}\n\n@DATA\n"
    content = head + "'it\\'s late,\\nagain',a\n% a note\n\"no fee\",'b c'\n"
    assert read("a.txt", content) == [("it's late,\nagain", "a"), ("no fee", "b c")]
    with pytest.raises(UserError, match="line 10: the label is missing"):
        read("a.arff", content + "'not yet known',?\n", "dev")
    with pytest.raises(UserError, match="line 10: cannot be read as ARFF"):
        read("a.arff", content + "'of no such class',z\n")
