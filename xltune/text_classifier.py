"""`--auto` as a scikit-learn estimator."""

import re
import tempfile
from typing import Any

import numpy as np
import pandas
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from xltune import api, console
from xltune.explanation import Word
from xltune.settings import groups
from xltune.settings.parsing import FLAGS, parse_flags

_SET_BY_FIT = (groups.Stages, groups.Folders, groups.IteratingFlags, groups.TableFlags, groups.PredictionColumnFlags)


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Trains as `--auto` does, in a temporary folder, and keeps the model in memory.

    Its parameters are flags, such as `time_budget=60` or `init_checkpoint="..."`. `X` is a list or a column of texts,
    or two columns for pairs. `y` has a label of any type for each text, or a 0/1 column for each label.
    """

    def __init__(self, **flags: Any) -> None:
        self._flags = flags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._flags)

    def set_params(self, **flags: Any) -> "TextClassifier":
        _check_flags(flags)
        self._flags = self._flags | flags
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "TextClassifier":
        _check_flags(self._flags)
        texts = _texts(X)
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
        columns = dict(zip(("text", "text_b"), texts.T, strict=False)) | {"label": labels}
        columns |= {} if sample_weight is None else {"weight": np.asarray(sample_weight, float)}
        data = {f"{role}_column": role for role in columns} | {
            "train_file": pandas.DataFrame(columns),
            "labels": [*names],
        }
        with tempfile.TemporaryDirectory() as folder, console.warnings_only():
            api.run(**{"auto": True} | self._flags | data, output_dir=folder, do_train=True, do_eval=False)
            self.model_ = api.load(folder)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        answers, names = self.model_.predict(_texts(X)), self.model_.labels
        if self.multilabel_:
            rows = [[name in ([one] if isinstance(one, str) else one) for name in names] for one in answers]
            return np.array(rows, int).reshape(len(rows), len(names))
        return self.classes_[[names.index(answer) for answer in answers]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """[texts, classes], in the order of `classes_`."""
        check_is_fitted(self)
        return self.model_.predict_proba(_texts(X))

    def explain(self, X: Any) -> list[list[Word]]:
        """For each text (word, weight) pairs, the weightiest first."""
        check_is_fitted(self)
        return self.model_.explain(_texts(X))

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"TextClassifier({', '.join(f'{name}={value!r}' for name, value in self._flags.items())})"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.classifier_tags.multi_label = True
        return tags


def _check_flags(flags: dict[str, Any]) -> None:
    for name in parse_flags(flags):
        if FLAGS[name].group in _SET_BY_FIT or (FLAGS[name].group is groups.DataFlags and name != "valid_fraction"):
            raise ValueError(
                f"TextClassifier takes its data from fit, and writes no files. For {name}, use xltune.run."
            )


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
