"""A portable folder as `xltune.load` opens it. No code is run from the folder itself."""

import numpy as np

from xltune.explanation import Word, explain
from xltune.predictor.kinds import KINDS
from xltune.predictor.predictor import FILES, Predictor, Texts
from xltune.processors import UserError, files


class LoadedPortable(Predictor):
    """It has the methods of a loaded run, and refuses bad input in the same way."""

    @classmethod
    def at(cls, folder: str) -> "LoadedPortable":
        if missing := [name for name in FILES if not files.file_in(folder, name)]:
            raise UserError(f"{folder} has lost its {missing[0]}. Restore it, or run --do_export again.")
        if files.is_remote(folder):
            return cls.from_contents({name: files.read_bytes(files.join(folder, name)) for name in FILES})
        return cls(folder)

    def explain(self, texts: Texts) -> list[list[Word]]:
        """For each text (word, weight) pairs, the weightiest first, as a loaded run gives them."""
        items = ([item] if isinstance(item, str) else item for item in self._items(texts))
        kind, threshold = KINDS[self.description["kind"]], np.array(self.description["threshold"])
        return list(explain(items, self.logits, kind, threshold))  # type: ignore[arg-type]

    def _refusal(self, message: str) -> Exception:
        return UserError(message)
