"""Compares xltune with Transformers and sentence-transformers on released weights, and prints a Markdown table.

    pip install -r requirements-parity.txt sentence-transformers
    python -m benchmarks.parity reviews.csv news.tsv

Token ids are compared on every text of the given tables, and the models' outputs on a few texts of each. The status is
1 if an output differs by more than 2e-4.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

import xltune
from benchmarks.measuring import print_table
from xltune.model.opening import open_origin
from xltune.processors import TableOptions, open_tables
from xltune.settings.groups import ModelFlags

MODELS = (
    "distilbert/distilbert-base-uncased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilroberta-base",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "albert/albert-base-v2",
    "answerdotai/ModernBERT-base",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
LENGTH, TOLERANCE = 128, 2e-4
Item = str | tuple[str, str]


def texts_of(path: Path) -> list[str]:
    corpus = open_tables({"unlabeled": str(path)}, TableOptions())
    return [example.text_a for example in corpus.splits["unlabeled"]()]


def differing_ids(name: str, tokenizer: Any, texts: list[str]) -> int:
    """Whole texts, with their special tokens."""
    ours = open_origin(name, ModelFlags()).backbone.tokenizer
    rows = zip(ours.encode(texts), tokenizer(texts, verbose=False)["input_ids"], strict=True)
    return sum(ours.single.fill(ids, [])[0] != theirs for ids, theirs in rows)


@torch.inference_mode()
def their_logits(model: Any, tokenizer: Any, items: list[Item]) -> np.ndarray:
    options = {"truncation": True, "max_length": LENGTH, "return_tensors": "pt"}
    if model.config.model_type == "albert":  # It was trained with segment ids, which Transformers 5 gives on request.
        options["return_token_type_ids"] = True
    inputs = (tokenizer([item], **options) for item in items)
    return np.concatenate([model(**one).logits.numpy() for one in inputs])


def classifier_differences(name: str, tokenizer: Any, items: list[Item], folder: Path) -> list[float]:
    """Of our logits from Transformers', and of Transformers' on our export from ours."""
    torch.manual_seed(0)
    classifier = transformers.AutoModelForSequenceClassification
    model, report = classifier.from_pretrained(name, output_loading_info=True)
    for key, parameter in model.named_parameters():
        if key in report["missing_keys"] and parameter.ndim == 2:  # a new head, scaled for logits of the usual size
            parameter.data.normal_(std=parameter.shape[1] ** -0.5)
    model.save_pretrained(folder / "theirs")
    tokenizer.save_pretrained(folder / "theirs")
    ours = xltune.load(folder / "theirs").logits(items)
    xltune.run(init_checkpoint=folder / "theirs", output_dir=folder / "ours", do_export=True)
    export = folder / "ours/export/huggingface"
    exported = their_logits(
        classifier.from_pretrained(export), transformers.AutoTokenizer.from_pretrained(export), items
    )
    return [np.abs(ours - their_logits(model, tokenizer, items)).max(), np.abs(exported - ours).max()]


def sentence_differences(name: str, texts: list[str], folder: Path) -> list[float]:
    """Of `embed` from sentence-transformers', and of its logits on our mean-pooled export from ours."""
    embeddings = xltune.load(name).embed(texts) - SentenceTransformer(name, device="cpu").encode(texts)
    (folder / "train.csv").write_text("text,label\nA fine film.,good\nDull.,bad\n")
    flags = {"train_file": folder / "train.csv", "valid_fraction": 0, "train_steps": 1, "train_batch_size": 2}
    xltune.run(init_checkpoint=name, pooling="mean", output_dir=folder / "mean", do_train=True, do_export=True, **flags)
    exported = SentenceTransformer(str(folder / "mean/export/huggingface"), device="cpu").encode(texts)
    return [np.abs(embeddings).max(), np.abs(exported - xltune.load(folder / "mean").logits(texts)).max()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+", type=Path, help="files of texts")
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()

    tables = [texts_of(path) for path in options.tables]
    texts, few = [text for table in tables for text in table], [table[0] for table in tables]
    pairs = [(a[:30], b[:30]) for a, b in itertools.pairwise(few[:4])]  # short: Transformers cuts pairs by another rule
    rows, failed = [], False
    for name in options.models:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        with tempfile.TemporaryDirectory() as scratch:
            differences = classifier_differences(name, tokenizer, [*few, *pairs], Path(scratch))
            if name.startswith("sentence-transformers/"):
                differences += sentence_differences(name, few, Path(scratch))
        wrong = differing_ids(name, tokenizer, texts)
        failed |= not np.max(differences) <= TOLERANCE
        shown = [f"{difference:.0e}" for difference in differences]
        rows.append([f"`{name}`", f"{wrong:,}", *shown, *[""] * (4 - len(shown))])
        print(*rows[-1], file=sys.stderr)
    print(f"{len(texts):,} texts for token ids; {len(few)} texts and {len(pairs)} pairs for outputs.\n")
    print_table(["Model", "Texts with other ids", "Logits", "Export", "`embed`", "Mean-pooled export"], rows)
    sys.exit(failed)


if __name__ == "__main__":
    main()
