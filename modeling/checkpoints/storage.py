"""Reads files through `tf.io.gfile`, and reports failures as the user's to fix."""

import json
import os
from typing import Any

import tensorflow as tf

from processors import UserError


def file_in(folder: str, name: str) -> str | None:
    """The path of a file, if the folder has it."""
    path = os.path.join(folder, name)
    return path if tf.io.gfile.exists(path) else None


def names_in(folder: str) -> list[str]:
    try:
        return sorted(name.strip("/") for name in tf.io.gfile.listdir(folder or "."))
    except tf.errors.OpError as error:
        raise UserError(f"Cannot list {folder}: {error.message}. Check the path and its permissions.") from None


def read_bytes(path: str, start: int = 0, size: int = -1) -> bytes:
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            if start:
                file.seek(start)
            return file.read(size)
    except tf.errors.OpError as error:
        raise UserError(f"Cannot read {path}: {error.message}. Check the path and its permissions.") from None


def read_json(path: str) -> dict[str, Any]:
    content = read_bytes(path)
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Correct it, or download it again.") from None
    if not isinstance(parsed, dict):
        raise UserError(f"{path} holds a JSON {type(parsed).__name__}, not an object. Check that it is the right file.")
    return parsed


def json_bytes(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
