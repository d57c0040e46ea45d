"""A simulated cluster as services reach it, for tests that have no World."""

import random

from wakeline.services.simulation.kube_port import KubePort
from wakeline.services.simulation.network import Connection, Network


def port_to(cluster):
    """Over a perfect network, and from no simulated process, so it works on any event loop."""
    return KubePort(cluster, Connection(Network(random.Random(0)), None))
