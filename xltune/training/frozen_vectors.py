"""The vectors of an encoder that is not being trained. Each text's is computed once, and kept in the run folder."""

import hashlib
from typing import TYPE_CHECKING

import numpy as np

from xltune import console
from xltune.data.store import Store
from xltune.model.opening import Origin
from xltune.model.text_model import Backbone
from xltune.model.warm_start import starting_weights
from xltune.modeling.objectives.embedding import Embedder
from xltune.processors import files
from xltune.runs.kept_arrays import kept_path, read_arrays, write_arrays
from xltune.runs.saved_steps import fingerprint_of
from xltune.training.scorer import Scorer

if TYPE_CHECKING:
    from xltune.export.onnx_encoder import OnnxEncoder

_LEAST_ONNX_WORK = 5e6  # parameters outside the word table


class FrozenVectors:
    def __init__(self, folder: str, scorer: Scorer, seed: int) -> None:
        """`seed` draws whatever weights an encoder lacks."""
        self._folder, self._scorer, self._seed = folder, scorer, seed
        self._open: dict[tuple[Embedder, str], OnnxEncoder | None] = {}  # at most one

    def of(self, origin: Origin, store: Store, *, pairs: bool, at_hand: np.ndarray | None = None) -> np.ndarray:
        """`at_hand` is what `computed` gave for this store, if it has been called."""
        path = kept_path(self._folder, "encoder", self._identity(origin), origin.backbone.config.describe())
        kept, keys = read_arrays(path), _row_keys(origin, store)
        self._scorer.workers.wait()  # everyone has looked before the chief writes
        known = kept.get("keys", keys[:0])
        first = np.unique(keys, return_index=True)[1]
        if len(new := np.sort(first[~np.isin(keys[first], known)])):
            vectors = (
                self.computed(origin, store.subset(new, store.name), pairs=pairs) if at_hand is None else at_hand[new]
            )
            kept = {
                "keys": np.concatenate([known, keys[new]]),
                "vectors": np.concatenate([kept.get("vectors", vectors[:0]), vectors]),
            }
            if self._scorer.workers.is_chief:
                write_arrays(path, kept)
            self._scorer.workers.wait()
        order = np.argsort(kept["keys"])
        return kept["vectors"][order[np.searchsorted(kept["keys"], keys, sorter=order)]]

    def computed(self, origin: Origin, store: Store, *, pairs: bool) -> np.ndarray:
        """Anew, and without keeping them."""
        embedder = Embedder(origin.backbone.config, origin.backbone.parts(pairs=pairs))
        with console.quiet():
            weights = starting_weights(embedder.specs, origin.weights, self._seed)
        if self.uses_onnx(origin.backbone):
            from xltune.export.onnx_encoder import onnx_encoder  # ONNX is slow to import

            if (key := (embedder, weights.key)) not in self._open:
                self.close()
                self._open[key] = onnx_encoder(embedder, weights, store)
            if encoder := self._open[key]:
                return encoder.vectors(store)
        batches = self._scorer.batches(store, origin.backbone, "predict_batch_size", 32)
        return self._scorer.outputs(embedder, weights, batches, ("pooled",))["pooled"]

    def uses_onnx(self, backbone: Backbone) -> bool:
        """ONNX Runtime is the faster on a CPU. But a tiny encoder would be done before it had started."""
        return self._scorer.is_on_one_cpu and backbone.token_work >= _LEAST_ONNX_WORK

    def close(self) -> None:
        """Frees the memory of the encoder that ran last."""
        self._open.clear()

    def _identity(self, origin: Origin) -> list[object]:
        weights, names = origin.weights, origin.backbone.config.specs()
        seed = None if weights and all(name in weights for name in names) else self._seed
        # A hub model's commit spares reading all of its weights. One that was trained here has a checkpoint.
        is_from_hub = origin.hub and weights and not files.exists(f"{weights.path}.index")
        return [origin.hub if is_from_hub else weights and fingerprint_of(weights), seed]


def _row_keys(origin: Origin, store: Store) -> np.ndarray:
    """A row's tokens decide its vector. How they are cut matters only if the encoder cannot read them at once."""
    backbone, keys = origin.backbone, []
    cutting = f"{backbone.max_seq_length} {backbone.truncation}".encode()
    for row, length in enumerate(store.lengths.tolist()):
        tokens = store.rows(np.array([row]), length)
        content = tokens["input_ids"].tobytes() + tokens["segment_ids"].tobytes()
        keys.append(hashlib.blake2b(content + cutting * (length > backbone.max_seq_length), digest_size=8).digest())
    return np.frombuffer(b"".join(keys), "<u8")
