"""The one record that describes a family of encoders. `modeling.families` has the registry. No TensorFlow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from xltune.data.features import RecordLayout
from xltune.data.tokenizers.tokenizer import Tokenizer
from xltune.modeling.weight_names import Name

if TYPE_CHECKING:
    from xltune.modeling.network import Encoder

UNSCOPED = "classification"  # the scope of a head that came from, or goes to, Hugging Face


@dataclass(frozen=True, kw_only=True)
class HuggingFaceForm:
    """How Transformers stores a model of the family."""

    prefix: str  # of the encoder's tensors; files of an encoder alone leave it out
    names: tuple[Name, ...]
    encoder_class: str
    head_classes: Mapping[str, str]  # by a weight that only that head has; the first that is present counts
    # The config key of each field whose name differs; None where there is no such key.
    keys: Mapping[str, str | None] = field(default_factory=dict)
    implied_fields: Mapping[str, Any] = field(default_factory=dict)  # true of its weights, whatever the config says
    # Further config keys and tensors, for a config and whether it is a classifier's. May raise CannotExpress.
    additions: Callable[[Any, bool], tuple[dict[str, Any], dict[str, Any]]] = lambda config, is_classifier: ({}, {})


@dataclass(frozen=True, kw_only=True)
class Family:
    title: str
    config_class: type["Encoder"]
    tokenizers: tuple[type[Tokenizer], ...]  # a model uses the first for which it has a file
    huggingface: HuggingFaceForm

    # Its config files.
    activation_field: str | None
    layers_field: str
    telltale_keys: tuple[str, ...] = ()  # a config without a `model_type` is this family's if it has one of them
    tf1_defaults: Mapping[str, Any] = field(default_factory=dict)  # where the original's are not the config class's
    trained_fields: tuple[str, ...] = ()  # the original's file cannot state them, but trained weights depend on them
    # Options that change the numbers and that the model here lacks, with the one value that it matches.
    fixed_options: Mapping[str, Any] = field(default_factory=dict)
    # Rewrites a file's content where renaming keys is not enough. Raises ValueError to refuse it.
    read_options: Callable[[dict[str, Any]], dict[str, Any]] = dict

    # The conventions of the original script that its runs follow.
    layout: RecordLayout
    config_flag: str
    vocabulary_flag: str
    casing_flag: str  # true means lower case
    config_fields: Mapping[str, str]  # flag to the config field that it overrides
    head_kernel: str  # {scope} is "classification_<task>" or "regression_<task>"
    head_bias: str
    head_transposed: bool
    cache_names: Mapping[str, str]  # by use: train, eval or predict
    defaults: Mapping[str, Any]  # of flags
    decay_includes_warmup: bool  # the rate starts to fall at step 0, not when the warm-up ends
    corrects_bias_without_decay: bool  # with no weight decay the original uses TF1's Adam

    @property
    def name(self) -> str:
        """Also the `model_type` of a Hugging Face config."""
        return self.config_class.family

    @property
    def config_file(self) -> str:
        return f"{self.name}_config.json"

    @property
    def vocabulary_file(self) -> str:
        return self.tokenizers[0].file_name

    def head_names(self, scope: str = UNSCOPED) -> tuple[str, str]:
        """The kernel and the bias of a classifier's head."""
        return self.head_kernel.format(scope=scope), self.head_bias.format(scope=scope)
