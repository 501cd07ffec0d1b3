"""RoBERTa (Liu et al. 2019). XLM-R and CamemBERT are the same model with other vocabularies."""

from dataclasses import dataclass

from xltune.modeling.block import BlockConfig
from xltune.modeling.families.bert import block_names, classifier_names, head_classes, masked_lm_names, relative_of_bert
from xltune.modeling.family import Family, HuggingFaceForm
from xltune.modeling.network import AnyInt, own_option
from xltune.modeling.pooling import Pooler, Projection
from xltune.modeling.weight_names import Name, dense_names


@dataclass(frozen=True, kw_only=True)
class RobertaConfig(BlockConfig):
    family = "roberta"
    table = "roberta/embeddings/word_embeddings"
    word_activation = "gelu_erf"

    pad_token_id: AnyInt = 1
    reads_segments: bool = own_option(False)

    @property
    def first_position(self) -> int:
        return self.pad_token_id + 1  # the rows up to that one are for padding

    @property
    def head_dropout(self) -> float:
        return self.hidden_dropout_prob

    @property
    def family_pooler(self) -> Pooler:
        return Pooler("first", Projection(f"{self.family}/pooler/dense", dropout=self.hidden_dropout_prob))


class XlmRobertaConfig(RobertaConfig):
    family = "xlm-roberta"
    table = "xlm-roberta/embeddings/word_embeddings"


class CamembertConfig(RobertaConfig):
    family = "camembert"
    table = "camembert/embeddings/word_embeddings"


def roberta_head_names(family: str) -> tuple[Name, ...]:
    return (
        *dense_names(f"{family}/pooler/dense", "classifier.dense"),
        *classifier_names("classifier.out_proj"),
        *masked_lm_names(dense="lm_head.dense", norm="lm_head.layer_norm", bias="lm_head.bias"),
    )


def _family(title: str, config_class: type[RobertaConfig], class_stem: str) -> Family:
    name = config_class.family
    form = HuggingFaceForm(
        prefix="roberta.",
        names=(*block_names(name, "roberta.", "encoder.layer.{}"), *roberta_head_names(name)),
        encoder_class=f"{class_stem}Model",
        head_classes=head_classes(class_stem),
    )
    return relative_of_bert(title=title, config_class=config_class, huggingface=form)


ROBERTA = _family("RoBERTa", RobertaConfig, "Roberta")
XLM_ROBERTA = _family("XLM-R", XlmRobertaConfig, "XLMRoberta")
CAMEMBERT = _family("CamemBERT", CamembertConfig, "Camembert")
