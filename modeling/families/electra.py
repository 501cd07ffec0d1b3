"""ELECTRA (Clark et al. 2020): BERT whose embeddings may be narrower than its layers, with a GELU before the head."""

from dataclasses import dataclass

from xltune.data.tokenizers.tokenizer_json import TokenizerJson
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.modeling.block import BlockConfig
from xltune.modeling.families.bert import block_names, classifier_names, head_classes, masked_lm_names, relative_of_bert
from xltune.modeling.family import HuggingFaceForm
from xltune.modeling.pooling import Pooler, Projection
from xltune.modeling.weight_names import dense_names


@dataclass(frozen=True, kw_only=True)
class ElectraConfig(BlockConfig):
    family = "electra"
    table = "electra/embeddings/word_embeddings"
    word_activation = "gelu_erf"

    embedding_size: int

    @property
    def projected_embedding_size(self) -> int | None:
        return None if self.embedding_size == self.hidden_size else self.embedding_size

    @property
    def head_dropout(self) -> float:
        return self.hidden_dropout_prob

    @property
    def family_pooler(self) -> Pooler:
        return Pooler("first", Projection("electra/pooler/dense", "gelu_erf", dropout=self.hidden_dropout_prob))


ELECTRA = relative_of_bert(
    title="ELECTRA",
    config_class=ElectraConfig,
    tokenizers=(TokenizerJson, WordPiece),
    huggingface=HuggingFaceForm(
        prefix="electra.",
        names=(
            *block_names("electra", "electra.", "encoder.layer.{}"),
            *dense_names("electra/embeddings/projection", "electra.embeddings_project"),
            *dense_names("electra/pooler/dense", "classifier.dense"),
            *classifier_names("classifier.out_proj"),
            *masked_lm_names(
                dense="generator_predictions.dense",
                norm="generator_predictions.LayerNorm",
                bias="generator_lm_head.bias",
            ),
        ),
        encoder_class="ElectraModel",
        head_classes=head_classes("Electra"),
    ),
)
