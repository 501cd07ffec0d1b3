"""A portable folder as `xltune.load` opens it. No code is run from the folder itself."""

from processors import UserError, files
from xltune.portable.predictor import FILES, Predictor


class LoadedPortable(Predictor):
    """It has the methods of a loaded run, and refuses bad input in the same way."""

    @classmethod
    def at(cls, folder: str) -> "LoadedPortable":
        if missing := [name for name in FILES if not files.file_in(folder, name)]:
            raise UserError(f"{folder} has lost its {missing[0]}. Restore it, or run --do_export again.")
        if files.is_remote(folder):
            return cls.from_contents({name: files.read_bytes(files.join(folder, name)) for name in FILES})
        return cls(folder)

    def _refusal(self, message: str) -> Exception:
        return UserError(message)
