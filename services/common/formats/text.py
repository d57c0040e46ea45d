"""What the readers of manifests and of the queue file share: decoding, and faults with a line."""

import json

MAX_DEPTH = 100


class Malformed(ValueError):
    """A document cannot be read. The caller adds the file's name."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line
        self.sentence = cause if cause.endswith("?") else f"{cause}."


def too_deep(line: int) -> Malformed:
    return Malformed(line, f"it is nested more than {MAX_DEPTH} levels deep")


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32. A byte that does not fit becomes U+FFFD."""
    return data.decode(json.detect_encoding(data), "replace")
