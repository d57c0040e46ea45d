"""Writes manifests as YAML that kubectl reads back as the same values."""

import re
from collections.abc import Iterable

import yaml

from wakeline.services.common.kube.interface import Json

# Text that PyYAML would leave bare, and that Go's parser would take for a number or a boolean.
_MISREAD = re.compile(r"[yYnN]|[-+]?[0-9._]+([eE][-+]?[0-9]+)?|[-+]?0[oOxXbB][0-9a-fA-F_]+")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else "'" if _MISREAD.fullmatch(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(manifests: Iterable[Json]) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, width=1000)
