from support.stage import Stage
from wakeline.services.common.scheduling.forward.tasks import Run, Task
from wakeline.services.simulation.backtest.figures import Course


def test_a_pod_that_is_evicted_twice_in_one_instant_is_one_pod():
    stage = Stage()
    stage.pod("p")
    task = Task(stage.state.cluster.pods["p"].fact, 1000, 5000)
    task.runs += [Run("a", 1000, 1000, 1000), Run("b", 1000, 1000, 1000), Run("c", 2000, 7000)]
    assert Course.of([task], 9000).runs == [(1000, 1000, ["b"]), (2000, 7000, ["c"])]
