"""`wakeline crds`."""

import sys

from wakeline.services.common.formats.crds import definitions_text


def command() -> None:
    """Print the CRDs. Install them with: wakeline crds | kubectl apply -f -"""
    sys.stdout.write(definitions_text())
