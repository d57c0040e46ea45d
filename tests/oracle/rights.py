"""What teams are promised about evictions: who may lose what to whom, and what that costs."""

from oracle.model import RESOURCES, SYSTEM_PRIORITY, replicas, total, used

FREELY, AS_LAST_RESORT, NEVER = range(3)


def side(queues, others):
    """Only the queues below the point where two branches meet are compared."""
    return [queue for queue in queues if queue not in others]


def guaranteed(queues, asks, counted):
    """What the guarantees of these queues name and cover. `counted` includes those who ask."""
    found = set()
    for queue in queues:
        named = [name for name in queue.guaranteed if asks[name]]
        if all(surplus(queue, name, counted) <= 0 for name in named):
            found.update(named)
    return found


def surplus(queue, resource, counted):
    return used(queue, counted, resource) - queue.guaranteed.get(resource, 0)


def claimed(work, others, counted):
    """The resources that the work may reclaim from a pod of those other queues."""
    return guaranteed(side(work.queues, others), work.asks, [*counted, *work.pods])


def by_guarantee(work, unit, claims, lacking, counted):
    """On what terms the work may reclaim from these pods, which are `counted`."""
    theirs, holds = side(unit[0].queues, work.queues), total(unit)
    if not theirs or theirs[0].protected or work.priority < SYSTEM_PRIORITY <= unit[0].priority:
        return NEVER
    contested = {name for name in lacking if holds[name]}
    # It would reclaim that in its turn, and the two would be evicted back and forth.
    if contested & guaranteed(theirs, holds, counted):
        return NEVER
    if "gpu" in contested - claims and any(
        "gpu" in queue.guaranteed and surplus(queue, "gpu", counted) < holds["gpu"]
        for queue in theirs
    ):
        return NEVER
    terms = NEVER
    for name in contested & claims:
        if (borrowed := min(surplus(queue, name, counted) for queue in theirs)) > 0:
            terms = min(terms, FREELY if borrowed >= holds[name] else AS_LAST_RESORT)
    return terms


def by_priority(work, unit, lacking, counted):
    """From another queue, priority takes only what that queue's guarantee does not need."""
    queues, holds = unit[0].queues, total(unit)
    if unit[0].priority >= work.priority or (queues and queues[0].protected):
        return NEVER
    theirs = side(queues, work.queues)
    for queue in theirs:
        named = [name for name in queue.guaranteed if holds[name]]
        if named and all(surplus(queue, name, counted) < holds[name] for name in named):
            return NEVER
    contested = [name for name in lacking if holds[name]]
    spare = (all(surplus(q, name, counted) >= holds[name] for q in theirs) for name in contested)
    return FREELY if not contested or any(spare) else NEVER


def reclaimed_ahead(work, unit, counted):
    """Whether a guarantee that is too small for the waiting work won these pods their room."""
    shared = [queue for queue in unit[0].queues if queue in work.queues]
    return (
        unit[0].reclaimed >= min(pod.created for pod in work.pods)
        and guaranteed(shared, unit[0].asks, counted)
        and not guaranteed(work.queues, work.asks, work.pods)
    )


def could_ever_take(work, unit, claims, counted):
    """Whatever else goes, and whatever the work turns out to lack."""
    return by_priority(work, unit, (), counted) != NEVER or any(
        by_guarantee(work, unit, claims, [name], counted) != NEVER for name in RESOURCES
    )


def budgets_allow(cluster, victims):
    """As the eviction API would answer."""
    left = {each: cluster.healthy(each) - each.min_available for each in cluster.budgets}
    spent = dict.fromkeys(left, 0)
    for pod in victims if left else ():
        budgets = [each for each in left if pod.app in each.apps]
        if len(budgets) > 1:
            return False
        for budget in budgets:
            if pod.ready or not (budget.always_allows_unready or left[budget] >= 0):
                spent[budget] += 1
                if spent[budget] > left[budget]:
                    return False
    return True


def units_of(cluster, victims):
    """The victims in the groups that fall together, or None if a gang or replica is broken up."""
    units = [[pod] for pod in victims if not pod.gang]
    for gang in dict.fromkeys(pod.gang for pod in victims if pod.gang):
        going, running = [pod for pod in victims if pod.gang is gang], cluster.running(gang)
        if cluster.short_by(gang) + len(going) > 0:
            if len(going) < len(running):
                return None
            units.append(going)
        elif any(len(each) < gang.hosts for each in replicas(going)):
            return None
        else:
            units += replicas(going)
    return units


def cost(cluster, victims):
    """Lower is better. What a victim owns falls with it."""
    if not victims:
        return ()
    names = {pod.name for pod in victims}
    owned = [pod for pod in cluster.pods.values() if pod.runs and pod.driver in names]
    falling, drivers = {*victims, *owned}, {pod.driver for pod in owned}
    lost = total(falling)
    return (
        max(pod.priority for pod in falling),
        sum(pod.opts_out or pod.name in drivers for pod in victims),
        lost["gpu"],
        lost["cpu"],
        # Each pod asks for the same memory.
        len(falling),
        -min(pod.created for pod in falling),
    )
