"""Distils students from `--auto` teachers, and sets their portable exports beside fastText and `tokenizers` alone.

    pip install fasttext
    python -m benchmarks.students --data=DATA --keep=FOLDER [--sets banking77]

The unlabelled pool is each set's `rest.csv`. A model that FOLDER holds already is not trained again.
"""

import argparse
import re
import tempfile
from pathlib import Path

import pandas as pd
import tokenizers

import xltune
from benchmarks.measuring import best_seconds, measure, print_table, xltune_command

SETS = ("banking77", "clinc150", "ag_news")
_STUDENTS = {"ngram": "student", "transformer": "student-transformer"}
_TIMED_TEXTS = 1000  # for an encoder


def train(data: Path, out: Path) -> None:
    if not (out / "result" / "labeled").exists():
        measure(xltune_command(train_file=data / "train.csv", output_dir=out, valid_fraction=0.1))
        measure(xltune_command(output_dir=out, unlabeled_file=data / "rest.csv", do_dump=True, do_label=True))
    for kind, folder in _STUDENTS.items():
        if not (out / folder / "export").exists():
            measure(xltune_command(output_dir=out, student=kind, do_distill=True, do_export=True, quantize=True))


def fasttext_row(data: Path, teacher: Path, test: pd.DataFrame) -> tuple[float, float, float]:
    """Its accuracy, megabytes and texts a second, from the true labels and the teacher's labels of the pool."""
    import fasttext

    def spaced(texts: pd.Series) -> list[str]:
        return [" ".join(re.findall(r"\w+|[^\w\s]", text.lower())) for text in texts]

    rows, pool = pd.read_csv(data / "train.csv", dtype=str), pd.read_csv(data / "rest.csv", dtype=str)
    rows = pd.concat([rows, pool.assign(label=xltune.load(teacher).predict(pool.text))]).sample(frac=1, random_state=0)
    names, texts = sorted(set(rows.label)), spaced(test.text)
    with tempfile.TemporaryDirectory() as scratch:
        lines = (
            f"__label__{names.index(label)} {text}\n" for label, text in zip(rows.label, spaced(rows.text), strict=True)
        )
        (path := Path(scratch, "train.txt")).write_text("".join(lines), encoding="utf-8")
        model = fasttext.train_supervised(
            str(path), lr=1.0, epoch=25, wordNgrams=2, bucket=200_000, thread=2, verbose=0
        )
        model.save_model(str(saved := Path(scratch, "model.bin")))
        megabytes = saved.stat().st_size / 1e6
    answers = [names[int(labels[0].removeprefix("__label__"))] for labels in model.predict(texts)[0]]
    return (test.label == answers).mean(), megabytes, len(texts) / best_seconds(lambda: model.predict(texts))


def portable_row(folder: Path, test: pd.DataFrame, timed: list[str]) -> tuple[float, float, float]:
    model, megabytes = (
        xltune.load(folder),
        sum(path.stat().st_size for path in folder.iterdir() if path.is_file()) / 1e6,
    )
    return (
        (test.label == model.predict(test.text)).mean(),
        megabytes,
        len(timed) / best_seconds(lambda: model.predict(timed)),
    )


def rows_of(name: str, data: Path, out: Path) -> list[list[str]]:
    test, teacher = pd.read_csv(data / "test.csv", dtype=str), out / "export" / "portable"
    texts, few = list(test.text), list(test.text.sample(_TIMED_TEXTS, random_state=0))
    found = {"Teacher": portable_row(teacher, test, few)}
    for kind, folder in _STUDENTS.items():
        found[f"`{kind}`"] = portable_row(out / folder / "export" / "portable", test, texts if kind == "ngram" else few)
    found["fastText"] = fasttext_row(data, teacher, test)
    rows = [
        ["", model, f"{accuracy:.3f}", f"{accuracy / found['Teacher'][0]:.1%}", f"{megabytes:.1f}", f"{speed:,.0f}"]
        for model, (accuracy, megabytes, speed) in found.items()
    ]
    native = tokenizers.Tokenizer.from_file(str(teacher / "tokenizer.json"))
    encode = native.compile().encode_batch if hasattr(native, "compile") else native.encode_batch
    rows.append(["", "`tokenizers` alone", "", "", "", f"{len(texts) / best_seconds(lambda: encode(texts)):,.0f}"])
    return [[name, *rows[0][1:]], *rows[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    options, table = parser.parse_args(), []
    for name in options.sets:
        train(options.data / "panel" / name, options.keep / name)
        table += rows_of(name, options.data / "panel" / name, options.keep / name)
    print_table(["Set", "Model", "Test accuracy", "Of the teacher's", "MB", "Texts a second"], table)


if __name__ == "__main__":
    main()
