"""Reads which application, queue and gang a pod belongs to."""

from collections.abc import Mapping

from wakeline.events.facts.membership import Membership

Texts = Mapping[str, str]


def read_application_name(labels: Texts, annotations: Texts) -> str:
    return (
        labels.get("wakeline.dev/application")
        or labels.get("yunikorn.apache.org/app-id")
        or annotations.get("yunikorn.apache.org/app-id")
        or labels.get("applicationId")
        or labels.get("spark-app-selector")
        or ""
    )[:253]


def read_membership(labels: Texts, annotations: Texts) -> Membership:
    return Membership(queue=labels.get("wakeline.dev/queue", ""))
