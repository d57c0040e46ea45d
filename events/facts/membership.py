"""What a pod's labels and annotations say about its queue, its user and its gang."""

from wakeline.events.base import Fact


class Membership(Fact, frozen=True):
    queue: str = ""
