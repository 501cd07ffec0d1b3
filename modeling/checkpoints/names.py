"""The TF1 and Hugging Face names and layouts of every weight, for conversion in both directions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

# "stacked" is one TF1 variable with a leading layer axis, and one Hugging Face tensor for each layer.
Layout = Literal["same", "transposed", "stacked"]
Part = Literal["encoder", "summary", "classifier", "pretraining"]


@dataclass(frozen=True)
class Name:
    """`{}` in a name stands for the number of a layer."""

    tf1: str
    huggingface: str
    layout: Layout = "same"
    part: Part = "encoder"


def _dense(tf1: str, huggingface: str, part: Part = "encoder") -> tuple[Name, Name]:
    return (
        Name(f"{tf1}/kernel", f"{huggingface}.weight", "transposed", part),
        Name(f"{tf1}/bias", f"{huggingface}.bias", "same", part),
    )


def _norm(tf1: str, huggingface: str, part: Part = "encoder") -> tuple[Name, Name]:
    return (
        Name(f"{tf1}/gamma", f"{huggingface}.weight", "same", part),
        Name(f"{tf1}/beta", f"{huggingface}.bias", "same", part),
    )


_BERT = (
    Name("bert/embeddings/word_embeddings", "bert.embeddings.word_embeddings.weight"),
    Name("bert/embeddings/position_embeddings", "bert.embeddings.position_embeddings.weight"),
    Name("bert/embeddings/token_type_embeddings", "bert.embeddings.token_type_embeddings.weight"),
    *_norm("bert/embeddings/LayerNorm", "bert.embeddings.LayerNorm"),
    *_dense("bert/encoder/layer_{}/attention/self/query", "bert.encoder.layer.{}.attention.self.query"),
    *_dense("bert/encoder/layer_{}/attention/self/key", "bert.encoder.layer.{}.attention.self.key"),
    *_dense("bert/encoder/layer_{}/attention/self/value", "bert.encoder.layer.{}.attention.self.value"),
    *_dense("bert/encoder/layer_{}/attention/output/dense", "bert.encoder.layer.{}.attention.output.dense"),
    *_norm("bert/encoder/layer_{}/attention/output/LayerNorm", "bert.encoder.layer.{}.attention.output.LayerNorm"),
    *_dense("bert/encoder/layer_{}/intermediate/dense", "bert.encoder.layer.{}.intermediate.dense"),
    *_dense("bert/encoder/layer_{}/output/dense", "bert.encoder.layer.{}.output.dense"),
    *_norm("bert/encoder/layer_{}/output/LayerNorm", "bert.encoder.layer.{}.output.LayerNorm"),
    *_dense("bert/pooler/dense", "bert.pooler.dense", "summary"),
    Name("output_weights", "classifier.weight", part="classifier"),
    Name("output_bias", "classifier.bias", part="classifier"),
    *_dense("cls/predictions/transform/dense", "cls.predictions.transform.dense", "pretraining"),
    *_norm("cls/predictions/transform/LayerNorm", "cls.predictions.transform.LayerNorm", "pretraining"),
    Name("cls/predictions/output_bias", "cls.predictions.bias", part="pretraining"),
    Name("cls/seq_relationship/output_weights", "cls.seq_relationship.weight", part="pretraining"),
    Name("cls/seq_relationship/output_bias", "cls.seq_relationship.bias", part="pretraining"),
)
_XLNET = (
    Name("model/transformer/word_embedding/lookup_table", "transformer.word_embedding.weight"),
    *(
        Name(f"model/transformer/{name}", f"transformer.layer.{{}}.rel_attn.{name}", "stacked")
        for name in ("r_w_bias", "r_r_bias", "r_s_bias", "seg_embed")
    ),
    *(
        Name(f"model/transformer/layer_{{}}/rel_attn/{name}/kernel", f"transformer.layer.{{}}.rel_attn.{name}")
        for name in "qkvro"
    ),
    *_norm("model/transformer/layer_{}/rel_attn/LayerNorm", "transformer.layer.{}.rel_attn.layer_norm"),
    *_dense("model/transformer/layer_{}/ff/layer_1", "transformer.layer.{}.ff.layer_1"),
    *_dense("model/transformer/layer_{}/ff/layer_2", "transformer.layer.{}.ff.layer_2"),
    *_norm("model/transformer/layer_{}/ff/LayerNorm", "transformer.layer.{}.ff.layer_norm"),
    *_dense("model/sequnece_summary/summary", "sequence_summary.summary", "summary"),  # The original's spelling.
    *_dense("model/classification/logit", "logits_proj", "classifier"),
    Name("model/transformer/mask_emb/mask_emb", "transformer.mask_emb", part="pretraining"),
    Name("model/lm_loss/bias", "lm_loss.bias", part="pretraining"),
)
_NAMES = {"bert": _BERT, "xlnet": _XLNET}


def pairs(family: str, layers: int) -> Iterator[tuple[Name, list[str]]]:
    """Each TF1 variable of a model, with the Hugging Face tensors that hold it (several only when stacked)."""
    for name in _NAMES[family]:
        if name.layout == "stacked":
            yield name, [name.huggingface.format(layer) for layer in range(layers)]
        else:
            for layer in range(layers if "{}" in name.tf1 else 1):
                yield replace(name, tf1=name.tf1.format(layer)), [name.huggingface.format(layer)]


def plain_spelling(huggingface: str) -> str:
    """One spelling for a tensor saved with or without the encoder's prefix, by old or new Transformers."""
    name = huggingface.removeprefix("bert.").removeprefix("transformer.")
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
