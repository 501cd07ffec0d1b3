"""`--auto` as a scikit-learn estimator."""

import dataclasses
import numbers
import re
import tempfile
from typing import Any

import numpy as np
import pandas
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    column_or_1d,
    validate_data,
)

from xltune import api, console
from xltune.predictor.explanation import Word
from xltune.predictor.reading import is_blank
from xltune.settings import groups
from xltune.settings.parsing import FLAGS

_SET_BY_FIT = (groups.Stages, groups.Folders, groups.IteratingFlags, groups.TableFlags, groups.PredictionColumnFlags)
_FLAG_NAMES = [
    name
    for flag in FLAGS.values()
    if flag.group not in (*_SET_BY_FIT, groups.DataFlags) or flag.name in ("valid_fraction", "folds")
    for name in (flag.name, *flag.aliases)
]
# scikit-learn reads an estimator's parameters from its constructor's signature, so that must name every flag.
_Parameters: Any = dataclasses.make_dataclass(
    "_Parameters", [(name, Any, None) for name in ("random_state", *_FLAG_NAMES)], kw_only=True, repr=False, eq=False
)


class TextClassifier(_Parameters, ClassifierMixin, BaseEstimator):
    """Trains as `--auto` does, in a temporary folder, and keeps the model in memory.

    Its parameters are the flags that name no data, folder or stage, such as `time_budget=60`. None leaves a flag unset.
    `random_state` sets `seed`, from a number or a `RandomState`. `X` is a list or a column of texts, or two columns
    for pairs. `y` has a label of any type for each text, or a 0/1 column for each label.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "TextClassifier":
        flags = self._given_flags()
        texts = validate_data(self, _texts(X), skip_check_array=True)
        check_consistent_length(texts, y, sample_weight)
        check_classification_targets(y)
        self.multilabel_ = type_of_target(y) == "multilabel-indicator"
        y = np.asarray(y.toarray() if hasattr(y, "toarray") else y) if self.multilabel_ else column_or_1d(y, warn=True)
        self.classes_ = np.arange(y.shape[1]) if self.multilabel_ else np.unique(y)
        # A table's reader takes "1" and "1.0", or "Yes" and "yes", for one label, and these must stay apart.
        names = np.array(
            [f"class{n}_{re.sub(r'[^a-zA-Z0-9]+', '_', str(one))[:40]}" for n, one in enumerate(self.classes_)]
        )
        labels = (
            [names[row > 0].tolist() for row in y] if self.multilabel_ else names[np.searchsorted(self.classes_, y)]
        )
        for name in {"positive_label", "unknown_label"} & set(flags):
            places = [place for place, one in enumerate(self.classes_.tolist()) if one == flags[name]]
            flags[name] = names[places[0]] if places else str(flags[name])
        self.class_prior_ = y.mean(0) if self.multilabel_ else np.unique(y, return_counts=True)[1] / len(y)
        columns = dict(zip(("text", "text_b"), texts.T, strict=False)) | {"label": labels}
        columns |= {} if sample_weight is None else {"weight": np.asarray(sample_weight, float)}
        data = {f"{role}_column": role for role in columns} | {
            "train_file": pandas.DataFrame(columns),
            "labels": [*names],
        }
        with tempfile.TemporaryDirectory() as folder, console.warnings_only():
            api.run(**{"auto": True} | flags | data, output_dir=folder, do_train=True, do_eval=False)
            self.model_ = api.load(folder)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """With a cut-off, None for a row that is left for a person, or no labels if there may be several.

        scikit-learn expects a class for every other row, so one without text gets the most frequent.
        """
        texts = self._texts_to_predict(X)
        answers, names = self.model_.predict(texts), self.model_.labels
        if self.multilabel_:
            rows = [[name in ([one] if isinstance(one, str) else one or ()) for name in names] for one in answers]
            return np.array(rows, int).reshape(len(rows), len(names))
        usual = names[int(np.argmax(self._prior()))]
        answers = [usual if is_blank(parts) else answer for parts, answer in zip(texts, answers, strict=True)]
        if set(answers) <= set(names):
            return self.classes_[[names.index(answer) for answer in answers]]
        classes = dict(zip(names, self.classes_.tolist(), strict=True)) | {None: None}
        return np.array([classes.get(answer, self.unknown_label) for answer in answers], object)

    def predict_proba(self, X: Any) -> np.ndarray:
        """[texts, classes], in the order of `classes_`. A row without text gets each class's share of the table."""
        texts = self._texts_to_predict(X)
        is_empty = np.array([*map(is_blank, texts)], bool)[:, None]
        return np.where(is_empty, self._prior(), self.model_.predict_proba(texts))

    def _prior(self) -> np.ndarray:
        return getattr(self, "class_prior_", np.full(len(self.classes_), 1 / len(self.classes_)))  # 0.1 kept none

    def explain(self, X: Any) -> list[list[Word]]:
        """For each text (word, weight) pairs, the weightiest first."""
        texts = self._texts_to_predict(X)
        return self.model_.explain(texts)

    def _given_flags(self) -> dict[str, Any]:
        flags = {name: value for name in _FLAG_NAMES if (value := getattr(self, name)) is not None}
        if self.random_state is None:
            return flags
        if "seed" in flags:
            raise ValueError(f"random_state={self.random_state} and seed={self.seed} set the same thing. Give one.")
        generator = check_random_state(self.random_state)
        is_number = isinstance(self.random_state, numbers.Integral)
        return flags | {"seed": int(self.random_state) % 2**31 if is_number else generator.randint(2**31)}

    def _texts_to_predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return validate_data(self, _texts(X), skip_check_array=True, reset=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        flags = state.pop("_flags", {})  # where the pickles of xltune 0.1 have their parameters
        super().__setstate__(state | flags)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.classifier_tags.multi_label = True
        return tags


def _texts(X: Any) -> np.ndarray:
    """[rows, 1], or [rows, 2] for pairs."""
    texts = np.array(X if hasattr(X, "__len__") else list(X), object)
    texts = texts[:, None] if texts.ndim == 1 else texts
    if texts.ndim != 2 or texts.shape[1] not in (1, 2):
        raise ValueError("X must be a list or a column of texts, or two columns for pairs of texts.")
    for (row, _), text in np.ndenumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"Row {row} of X holds {text!r:.60}, which is not a text. Fill or drop it.")
    return texts
