"""What makes two examples the same text."""

import hashlib

from xltune.processors.corpus import Example


def text_digest(example: Example) -> bytes:
    """Eight bytes that are equal for texts that differ only in letter case and spacing."""
    text = f"{example.text_a} \0 {example.text_b or ''}".lower().encode("utf-8", "replace")
    return hashlib.blake2b(text.translate(None, b" \t\r\n"), digest_size=8).digest()
