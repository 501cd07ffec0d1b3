"""A transformer student: the lowest layers of the teacher, with the teacher's head and n-grams."""

import dataclasses

import numpy as np

from xltune.data.store import Store
from xltune.linear.ngram_block import NGrams, affordable_rows
from xltune.linear.solver import Labelled
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.model.warm_start import with_values
from xltune.modeling.checkpoints import Weights
from xltune.processors import UserError
from xltune.training.scorer import Scorer

_HEAD_ROWS, _HEAD_TOKENS = 4000, 200_000  # the most that the head is fitted on
_PENALTY = 1e-4  # of the vectors' summed squares


def lowest_layers(teacher: TextModel, layers: int | None) -> TextModel:
    """By default a third of them. There is no dropout, since the student is meant to copy its teacher closely."""
    backbone, family = teacher.backbone, teacher.backbone.family
    available = getattr(backbone.config, family.layers_field)
    if layers and layers > available:
        raise UserError(f"--student_layers={layers} is more than the teacher's {available} layers. Give fewer.")
    if not teacher.head.scale:
        raise UserError("The teacher answers by its n-grams alone, so its layers teach nothing. Use --student=ngram.")
    fields = {family.config_fields[flag]: 0.0 for flag in ("dropout", "dropatt")}
    config = dataclasses.replace(backbone.config, **fields, **{family.layers_field: layers or max(1, available // 3)})
    head = dataclasses.replace(teacher.head, dropout=0.0)
    return TextModel(dataclasses.replace(backbone, config=config), teacher.task, head)


def with_own_ngrams(teacher: Trained, labelled_rows: Store, share: float, seed: int) -> Trained:
    """For a teacher that has learnt the student's dev rows too: its n-grams are fitted again without those."""
    head, columns = teacher.model.head, labelled_rows.columns()
    if not head.ngrams:
        return teacher
    labelled = Labelled(teacher.model.task, columns["label_ids"], columns["weight"])
    rows = affordable_rows(labelled_rows, labelled.task, seed)
    lexicon, linear = NGrams.of(labelled_rows).fit(rows, labelled.at(rows))
    model = dataclasses.replace(teacher.model, head=dataclasses.replace(head, ngrams=len(lexicon.keys)))
    return dataclasses.replace(
        teacher, model=model, weights=with_values(teacher.weights, lexicon.weights(share * linear.kernel))
    )


def starting_layers(student: TextModel, teacher: Trained, train: Store, seed: int, scorer: Scorer) -> Weights:
    """The teacher's head has never seen a lower layer's vectors, so it is fitted to them before the first step."""
    from sklearn.linear_model import Ridge  # slow to import

    specs, head = student.network.specs, student.head

    def with_head(title: str, values: dict[str, np.ndarray]) -> Weights:
        def read(name: str) -> np.ndarray:  # XLNet stacks some weights by layer
            return values[name].astype(np.float32) if name in values else teacher.weights[name][: specs[name].shape[0]]

        return Weights(f"{teacher.weights.path}, {title}", {name: spec.shape for name, spec in specs.items()}, read)

    rows = min(_HEAD_ROWS, int(_HEAD_TOKENS / student.backbone.read_lengths(train.lengths).mean()))
    sample = train.subset(train.sampled_rows(rows, seed))
    headless = with_head("headless", {name: np.zeros(specs[name].shape) for name in (head.kernel, head.bias)})
    batches = scorer.batches(sample, student.backbone, "predict_batch_size", 32)
    outputs = scorer.outputs(student.network, headless, batches, ("pooled", "logits"))
    vectors, wanted = outputs["pooled"].astype(np.float64), (sample.columns()["logit"] - outputs["logits"]) / head.scale
    fitted = Ridge(_PENALTY * np.square(vectors - vectors.mean(0)).sum() + 1e-9).fit(vectors, wanted)
    kernel = fitted.coef_.reshape(head.outputs, -1)
    return with_head(
        "lowest layers", {head.kernel: kernel if head.transposed else kernel.T, head.bias: fitted.intercept_}
    )
