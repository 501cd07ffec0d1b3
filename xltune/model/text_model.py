"""A model with all that it needs to read text and name its answers, and that description as JSON."""

import dataclasses
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from xltune.data.features import Featurizer, Truncation
from xltune.data.records import read_chunks
from xltune.data.records.tokens import TokenSchema
from xltune.data.tokenizers.tokenizer import Tokenizer
from xltune.modeling.checkpoints import OwnPooling, config_file_content, own_pooling_of
from xltune.modeling.families import FAMILIES
from xltune.modeling.family import Family
from xltune.modeling.network import Encoder, MaskedEncoder, Network
from xltune.modeling.objectives.classifier import Classifier, Head
from xltune.modeling.objectives.masked_lm import MaskedLM
from xltune.modeling.pairs import Product
from xltune.modeling.specs import parameter_count
from xltune.modeling.students import student_config
from xltune.modeling.students.student import Student
from xltune.modeling.windows import Windows
from xltune.predictor.decision import Rule
from xltune.predictor.kinds import Threshold
from xltune.processors import Task, UserError, files
from xltune.runs.run_record import stored_task

_STUDENT_DEFAULTS = {"eval_batch_size": 256, "predict_batch_size": 256, "max_save": 2}

WORK_A_MINUTE = 5e12  # tokens times `token_work`: about what two cores do


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """Everything below the head. A student has its teacher's family, since it reads the same tokens."""

    family: Family
    config: Network
    vocabulary: bytes = field(repr=False)
    tokenizer_class: type[Tokenizer]
    lower_case: bool
    max_seq_length: int = 128
    truncation: Truncation = "head"
    own_pooling: OwnPooling = field(default=OwnPooling(), compare=False)  # `config` says how it pools now
    max_text_length: int | None = None  # the tokens that windows or n-grams cover, if there are any
    prompt: str = ""  # put before each example's text, as the model was trained
    languages: tuple[str, ...] = field(default=(), compare=False)  # as its card names them; a run does not store them

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return self.tokenizer_class(self.vocabulary, lower_case=self.lower_case).with_prompt(self.prompt)

    @property
    def declared_length(self) -> int | None:
        """The most tokens that a sentence-transformers model says it reads, within the positions that it has."""
        length = self.own_pooling.max_length
        return length and min(length, self.config.max_length or length)

    @property
    def record_length(self) -> int:
        """The most tokens that are kept of an example, and so the width of records and batches."""
        return self.max_text_length or self.max_seq_length

    @property
    def length_flag(self) -> str:
        """The flag that sets `record_length`."""
        return "--max_text_length" if self.max_text_length else "--max_seq_length"

    @property
    def pools_by_product(self) -> bool:
        return isinstance(self.config, Encoder) and self.config.pooling == "product"

    def parts(self, *, pairs: bool) -> Windows | Product | None:
        """How an encoder divides a pair, or a record that is longer than its length. A student reads them whole."""
        tokenizer = self.featurizer.tokenizer
        if self.pools_by_product:
            if not pairs or self.max_text_length:
                raise UserError("--pooling=product is for pairs of texts, without windows. Use --pooling=mean.")
            return Product(single=tokenizer.single, pair=tokenizer.pair)
        if self.record_length == self.max_seq_length or not isinstance(self.config, Encoder):
            return None
        limit = self.record_length if self.truncation == "window" else self.max_seq_length
        return Windows(
            length=self.max_seq_length,
            limit=limit,
            truncation=self.truncation,
            single=tokenizer.single,
            pair=tokenizer.pair,
            pairs=pairs,
        )

    def read_lengths(self, lengths: np.ndarray) -> np.ndarray:
        """About how many tokens the encoder reads of examples of these lengths."""
        return np.minimum(lengths, self.record_length if self.truncation == "window" else self.max_seq_length)

    @property
    def token_work(self) -> int:
        """The parameters outside the word table, which is about what a token costs in multiplications."""
        specs = self.config.specs()
        return max(1, parameter_count(spec for name, spec in specs.items() if name != self.config.table))

    def without_windows(self) -> "Backbone":
        return dataclasses.replace(self, truncation="head", max_text_length=None) if self.max_text_length else self

    def reading_like(self, records_path: str) -> "Backbone":
        """Without its prompt if these ready records lack it, so that it later reads texts as it was trained to."""
        if not self.prompt or (chunk := next(read_chunks(records_path, ("input_ids",)), None)) is None:
            return self
        opening = self.tokenizer.single.special_ids[: self.tokenizer.single.text_start]
        has_prompt = chunk.require("input_ids").values[: len(opening)].tolist() == opening
        return self if has_prompt else dataclasses.replace(self, prompt="")

    @cached_property
    def featurizer(self) -> Featurizer:
        return Featurizer(self.tokenizer, self.family.layout, self.max_seq_length, self.truncation, self.record_length)

    @property
    def schema(self) -> TokenSchema:
        return TokenSchema(
            layout=self.family.layout,
            vocab_size=self.config.vocab_size,
            segments=self.config.segments,
            max_length=self.record_length,
            length_flag=self.length_flag,
        )

    @property
    def is_student(self) -> bool:
        return isinstance(self.config, Student)

    @property
    def title(self) -> str:
        return f"{self.config.title} student" if isinstance(self.config, Student) else self.family.title

    @property
    def defaults(self) -> Mapping[str, Any]:
        return {**self.family.defaults, **(_STUDENT_DEFAULTS if self.is_student else {})}

    def masked_lm(self) -> MaskedLM:
        """The encoder with its pretraining heads."""
        if not isinstance(self.config, MaskedEncoder):
            raise UserError(
                f"--do_pretrain is for BERT and its relatives, and this model is {self.title}. Leave it out."
            )
        if self.config.predicts_next_sentence and self.schema.segments < 2:
            raise UserError("--do_pretrain needs two segments, but the model's type_vocab_size is 1.")
        return MaskedLM(self.config)

    def describe(self) -> dict[str, Any]:
        file_name = self.tokenizer_class.file_name
        return {
            "family": self.family.name,
            "architecture": self.config.family,
            "config": self.config.describe(),
            **({} if file_name == self.family.vocabulary_file else {"vocabulary_file": file_name}),
            "vocabulary_sha256": hashlib.sha256(self.vocabulary).hexdigest(),
            **{name: getattr(self, name) for name in ("lower_case", "max_seq_length", "truncation")},
            **({"max_text_length": self.max_text_length} if self.max_text_length else {}),
            **({"prompt": self.prompt} if self.prompt else {}),
        }

    def write_files(self, folder: str) -> None:
        """The vocabulary, and for a teacher the config that the original programs read."""
        files.write_bytes(files.join(folder, self.tokenizer_class.file_name), self.vocabulary)
        if isinstance(self.config, Encoder):
            content = config_file_content(self.config, self.lower_case)
            files.write_bytes(files.join(folder, self.family.config_file), content)

    @classmethod
    def read(cls, folder: str, description: Mapping[str, Any]) -> "Backbone":
        path = files.join(folder, _vocabulary_file(description))
        vocabulary = files.read_bytes(path) if files.exists(path) else b""
        if hashlib.sha256(vocabulary).hexdigest() != description["vocabulary_sha256"]:
            raise UserError(f"{path} is missing, or is not the vocabulary that the model was trained with. Restore it.")
        return cls.described(description, vocabulary)

    @classmethod
    def described(cls, description: Mapping[str, Any], vocabulary: bytes) -> "Backbone":
        """The inverse of `describe`."""
        family, file_name = FAMILIES[description["family"]], _vocabulary_file(description)
        make_config = student_config if description["architecture"] == Student.family else family.config_class
        config = make_config(**description["config"])
        return cls(
            family=family,
            config=config,
            own_pooling=own_pooling_of(config),
            tokenizer_class=next(kind for kind in family.tokenizers if kind.file_name == file_name),
            vocabulary=vocabulary,
            max_text_length=description.get("max_text_length"),
            prompt=description.get("prompt", ""),
            **{name: description[name] for name in ("lower_case", "max_seq_length", "truncation")},
        )


@dataclass(frozen=True)
class TextModel:
    backbone: Backbone
    task: Task
    head: Head

    @cached_property
    def network(self) -> Classifier:
        return Classifier(self.backbone.config, self.head, parts=self.backbone.parts(pairs=self.task.pairs))

    def thresholds(self, given: float, rule: Rule = Rule()) -> Threshold:  # noqa: B008 - frozen
        """What logits must exceed. `given` is `--predict_threshold`."""
        return self.task.rules.thresholds(rule.thresholds(self.head.thresholds, self.task.labels), given)

    def describe(self) -> dict[str, Any]:
        return self.backbone.describe() | {"task": dataclasses.asdict(self.task), "head": dataclasses.asdict(self.head)}

    @classmethod
    def read(cls, folder: str, description: Mapping[str, Any]) -> "TextModel":
        return cls.described(description, Backbone.read(folder, description))

    @classmethod
    def described(cls, description: Mapping[str, Any], backbone: Backbone) -> "TextModel":
        return cls(backbone, stored_task(description), Head(**description["head"]))


def _vocabulary_file(description: Mapping[str, Any]) -> str:
    return description.get("vocabulary_file", FAMILIES[description["family"]].vocabulary_file)


def new_head(backbone: Backbone, task: Task, *, scope: str | None = None) -> Head:
    """A head under the name that the family's original gives it."""
    family = backbone.family
    name = scope if scope and task.labels else task.name  # the original's --cls_scope names no head of scores
    kernel, bias = family.head_names(f"{task.rules.head_scope}_{name}")
    return Head(
        kind=task.kind,
        outputs=max(1, len(task.labels)),
        kernel=kernel,
        bias=bias,
        transposed=family.head_transposed,
        dropout=backbone.config.head_dropout,
    )
