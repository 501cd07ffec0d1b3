"""`--serve`: the server of a portable folder, for the model of any folder."""

from collections.abc import Callable

from xltune.predictor.server import Options, run_server
from xltune.predictor.text_predictor import TextPredictor
from xltune.processors import UserError, files
from xltune.settings.parsing import Settings


def serve(settings: Settings, load: Callable[[str], TextPredictor]) -> None:
    """Returns when the server is stopped. It writes to no folder, and keeps the model that it started with."""
    folder, flags = settings.model_dir, settings.serving
    if not files.names_in(folder):  # `load` would take it for a name on the hub
        raise UserError(f"--serve: there is no model in {folder}. Give the --output_dir of a finished run.")
    options = Options(
        host=flags.host,
        port=Options.port if flags.port is None else flags.port,
        cors_origins=flags.cors_origins or (),
        root_path=flags.root_path or "",
        max_bytes=flags.max_bytes,
    )
    run_server(lambda: load(folder), options)
