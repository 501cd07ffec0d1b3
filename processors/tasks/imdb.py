"""The Large Movie Review Dataset, from its folder or its archive."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from xltune.processors import files
from xltune.processors.corpus import Corpus, Example, Task
from xltune.processors.errors import Notices, UserError
from xltune.processors.formats.folders import read_document
from xltune.processors.rows import BadRow, checked_examples, checked_text
from xltune.processors.tasks import imdb_archive

TASK = Task("imdb", "classification", ("neg", "pos"), "eval_accuracy", pairs=False)

_FOLDERS = {
    "train": ("train/neg", "train/pos"),
    "dev": ("test/neg", "test/pos"),
    "test": ("test/neg", "test/pos"),
    "unlabeled": ("train/unsup",),
}

Reviews = Iterator[tuple[str, str | BadRow]]  # file name and content, sorted by name


def open_imdb(data_dir: str | None, skip_bad_rows: bool) -> Corpus:
    root = data_dir or imdb_archive.download()
    every_folder = {folder for folders in _FOLDERS.values() for folder in folders}
    read: Callable[[str], Reviews]
    if files.is_folder(root):
        if files.is_folder(files.join(root, "aclImdb")):
            root = files.join(root, "aclImdb")
        present = {folder for folder in every_folder if files.is_folder(files.join(root, folder))}
        read = partial(_folder_reviews, root)
    else:
        packs = imdb_archive.repack(root)
        present, read = set(packs), lambda folder: _packed_reviews(packs[folder])

    notices = Notices()

    def stream(split: str) -> Iterator[Example]:
        rows = (
            (f"{folder}/{name}", text if isinstance(text, BadRow) else (folder, name, text))
            for folder in _FOLDERS[split]
            for name, text in read(folder)
        )
        return checked_examples(rows, _example, source=root, split=split, skip_bad_rows=skip_bad_rows, notices=notices)

    splits, missing = {}, {}
    for split, folders in _FOLDERS.items():
        if absent := [folder for folder in folders if folder not in present]:
            missing[split] = f"{root} has no folder {absent[0]}, which holds IMDB's {split} data. Check --data_dir."
        else:
            splits[split] = partial(stream, split)
    if not splits:
        raise UserError(f"--data_dir={root} has no train/neg and train/pos. Give the aclImdb folder or its .tar.gz.")
    return Corpus(TASK, splits, missing=missing)


def _example(row: tuple[str, str, str], _: int) -> Example:
    folder, name, text = row
    label = folder.rpartition("/")[2]
    text = checked_text(text).strip().replace("<br />", " ")
    return Example(f"{folder}/{name}", text, label=label if label in TASK.labels else None)


def _folder_reviews(root: str, folder: str) -> Reviews:
    path = files.join(root, folder)
    for name in filter(imdb_archive.is_review, files.names_in(path)):
        yield name, read_document(files.join(path, name), lambda _: "utf-8")


def _packed_reviews(pack: Path) -> Reviews:
    with pack.open(encoding="ascii") as lines:
        try:
            yield from map(json.loads, lines)
        except ValueError:
            raise UserError(f"The cached copy {pack} is damaged. Delete the folder {pack.parent}.") from None
