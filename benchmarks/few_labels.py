"""Splits the demo's IMDB reviews into the three files of recipes/tiny_imdb_few_labels.flags, in the working folder."""

from pathlib import Path

from benchmarks.measuring import imdb_rows, write_rows

_SPLITS = {"dev": slice(2000), "train": slice(2000, 3000), "unlabelled": slice(3000, 22_000)}

if __name__ == "__main__":
    for name, rows in _SPLITS.items():
        print(write_rows(Path(f"imdb_{name}.jsonl"), imdb_rows()[rows]))
