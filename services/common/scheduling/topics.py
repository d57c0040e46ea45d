"""Kinds of change that an unschedulable pod can wait for. Constraints add their own."""

from collections.abc import Hashable

Topic = Hashable

# Any change that a search for victims, or for room to hold, could depend on.
ANYTHING = "anything"
# A node came, went or changed; and, paired with its name, one node did.
TOPOLOGY = "topology"
NODE = "node"
# The nodes offer another set of resource names.
OFFERED = "offered"
# The lowest priority among the pods that can be evicted has changed.
LOWEST_PRIORITY = "lowest priority"
# Paired with a preemptor's UID: a pod that it waits for has changed.
VICTIMS = "victims"
# Paired with a holder's UID: the room that it holds will never come free.
HOPELESS = "hopeless"
# Something has changed while a backfilled pod runs past its time.
OVERSTAY = "overstay"
NAMESPACES = "namespaces"
RESERVATIONS = "reservations"
SYNCS = "syncs"
# Paired with a meter's key. Its use changed, fell, fell under a guarantee, or is near a limit.
USED = "used"
RELEASED = "released"
UNDER_GUARANTEE = "under guarantee"
NEAR_LIMIT = "near limit"
# This is paired with an application's id.
STARTED = "started"
