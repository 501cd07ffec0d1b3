"""The shapes and options of each architecture. No TensorFlow."""

from dataclasses import dataclass
from typing import ClassVar, Literal

# "gelu" alone is ambiguous: the tanh form in a TF1 config, the erf form in a Hugging Face config.
Activation = Literal["gelu_tanh", "gelu_erf", "relu", "tanh", "linear"]


@dataclass(frozen=True, kw_only=True)
class BertConfig:
    family: ClassVar[str] = "bert"

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: Activation = "gelu_tanh"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12


@dataclass(frozen=True, kw_only=True)
class XLNetConfig:
    family: ClassVar[str] = "xlnet"

    n_token: int
    n_layer: int
    d_model: int
    n_head: int
    d_head: int
    d_inner: int
    ff_activation: Activation = "gelu_tanh"
    untie_r: bool = True
    layer_norm_eps: float = 1e-12
    # The original takes the rest from flags of the same names; a Hugging Face config holds some of them.
    clamp_len: int = -1
    summary_type: Literal["last", "first", "mean", "attn"] = "last"
    use_summ_proj: bool = True
    dropout: float = 0.1
    dropatt: float = 0.1
    init: Literal["normal", "uniform"] = "normal"
    init_std: float = 0.02
    init_range: float = 0.1

    @property
    def vocab_size(self) -> int:
        return self.n_token


EncoderConfig = BertConfig | XLNetConfig


@dataclass(frozen=True, kw_only=True)
class StudentConfig:
    family: ClassVar[str] = "student"

    architecture: Literal["bilstm", "cnn"]
    vocab_size: int
    embedding_size: int
    hidden_size: int = 128  # per direction, or per filter width
    pairs: bool = False
    dropout: float = 0.2


ModelConfig = BertConfig | XLNetConfig | StudentConfig
