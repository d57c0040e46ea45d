from support.stage import Stage
from support.teams import asks, team, write
from wakeline.services.cli.commands.bump import _tell
from wakeline.services.common.query.names import parse_name
from wakeline.services.common.query.ordering import find_target


def test_a_job_that_no_queue_takes_is_not_said_to_go_first():
    stage = Stage()
    write(stage, team("vision"))
    for queue in ("vision", "vison"):
        stage.pod(queue, **asks(1, queue))
    right, wrong = (
        _tell(stage.state, find_target(stage.state, parse_name(name, None)))
        for name in ("vision", "vison")
    )
    assert "now goes first" in right
    assert wrong.endswith("has no place in line while queue root.vison does not exist")
