"""Pairs a weight's name here, which is TF1's, with its name and form in a Hugging Face file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

# "stacked" is one TF1 variable with a leading layer axis, and one Hugging Face tensor for each layer.
Conversion = Literal["same", "transposed", "stacked"]


@dataclass(frozen=True)
class Name:
    """`{}` in a name stands for the number of a layer."""

    tf1: str
    huggingface: str
    conversion: Conversion = "same"


def dense_names(tf1: str, huggingface: str) -> tuple[Name, Name]:
    return Name(f"{tf1}/kernel", f"{huggingface}.weight", "transposed"), Name(f"{tf1}/bias", f"{huggingface}.bias")


def layer_norm_names(tf1: str, huggingface: str) -> tuple[Name, Name]:
    return Name(f"{tf1}/LayerNorm/gamma", f"{huggingface}.weight"), Name(f"{tf1}/LayerNorm/beta", f"{huggingface}.bias")


def for_each_layer(names: Iterable[Name], layers: int) -> Iterator[tuple[Name, list[str]]]:
    """Each TF1 variable of a model, with the Hugging Face tensors that hold it (several only when stacked)."""
    for name in names:
        if name.conversion == "stacked":
            yield name, [name.huggingface.format(layer) for layer in range(layers)]
        else:
            for layer in range(layers if "{}" in name.tf1 else 1):
                yield replace(name, tf1=name.tf1.format(layer)), [name.huggingface.format(layer)]
