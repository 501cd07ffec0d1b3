"""Tiny models of BERT's relatives, and tokenizer.json files for them."""

import functools
import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tests.support.reviews import reviews

_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
_ROBERTA = _SIZES | {"max_position_embeddings": 162, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
OPTIONS = {
    "bert": _SIZES,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA | {"num_hidden_layers": 1},
    "camembert": _ROBERTA | {"num_hidden_layers": 1, "type_vocab_size": 2},
    "mpnet": _SIZES | {"max_position_embeddings": 162},
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "electra": _SIZES | {"embedding_size": 10},
    "albert": _SIZES | {"embedding_size": 10, "num_hidden_layers": 3},
    "modernbert": _SIZES
    | {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 6, "local_rope_theta": 50.0},
}


@functools.cache
def tokenizer_json(marks_segments=False):
    """Byte-level BPE with RoBERTa's template, or with BERT's. As many real files do, it pads and truncates."""
    native = Tokenizer(models.BPE())
    native.pre_tokenizer, native.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    specials, alphabet = ["<s>", "<pad>", "</s>", "<mask>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=330, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    native.train_from_iterator(reviews(100).text, trainer)
    native.post_processor = (processors.BertProcessing if marks_segments else processors.RobertaProcessing)(
        ("</s>", 2), ("<s>", 0)
    )
    native.enable_padding(length=8, pad_id=1)
    native.enable_truncation(8)
    return native.to_str()


def config_of(family):
    size = Tokenizer.from_str(tokenizer_json()).get_vocab_size()
    return {"model_type": family, "vocab_size": size, "pad_token_id": 1, **OPTIONS[family]}


def write_tokenizer(folder, family):
    (folder / "tokenizer.json").write_text(tokenizer_json(family in ("electra", "albert")), "utf-8")


def new_relative(folder, family):
    """The flags of such a model that starts at random."""
    write_tokenizer(folder, family)
    (folder / "config.json").write_text(json.dumps(config_of(family)))
    return {"bert_config_file": folder / "config.json", "vocab_file": folder / "tokenizer.json", "max_seq_length": 24}
