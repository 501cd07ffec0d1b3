"""TF-IDF with logistic regression on the splits that xltune would use: the score that a model has to beat.

    python -m benchmarks.baseline --task_name=imdb --data_dir=aclImdb

It takes xltune's own data flags.
"""

import sys

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from xltune.cli.command_line import read_flags
from xltune.inputs.texts import Texts
from xltune.plan.data import plan_data
from xltune.plan.task import named_task
from xltune.settings.parsing import build_settings, parse_flags

_INVERSE_PENALTY = 10.0


def main() -> None:
    settings = build_settings(parse_flags(read_flags(sys.argv)))
    inputs = Texts(plan_data(settings, None))
    splits = [list(inputs.corpus(split).splits[split]()) for split in ("train", "dev")]
    texts = [[f"{example.text_a} {example.text_b or ''}" for example in split] for split in splits]
    known, truth = ([example.label for example in split] for split in splits)
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(texts[0])
    train, dev = map(words.transform, texts)
    model, task = (
        LogisticRegression(C=_INVERSE_PENALTY, max_iter=1000),
        named_task(settings.data, settings.table) or inputs.task,
    )
    assert task
    if task.kind == "regression":
        score = np.corrcoef(truth, Ridge().fit(train, known).predict(dev))[0, 1]
    elif task.kind == "multilabel":
        known, truth = map(MultiLabelBinarizer(classes=task.labels).fit_transform, (known, truth))
        score = f1_score(truth, OneVsRestClassifier(model).fit(train, known).predict(dev), average="micro")
    else:
        score = accuracy_score(truth, model.fit(train, known).predict(dev))
    print({"regression": "pearsonr", "multilabel": "micro_f1"}.get(task.kind, "accuracy"), f"{score:.4f}")


if __name__ == "__main__":
    main()
