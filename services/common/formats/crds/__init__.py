"""The definitions of Wakeline's kinds, as the YAML files in this folder."""

from importlib import resources


def definitions_text() -> str:
    """Every definition, as one stream of YAML documents."""
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    texts = (file.read_text("utf-8") for file in files if file.name.endswith(".yaml"))
    return "".join(f"---\n{text.removeprefix('---').strip()}\n" for text in texts)
