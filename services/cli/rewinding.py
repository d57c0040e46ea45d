"""`simulate --from`: reads the past, and prints how a change would have altered it."""

from collections import Counter
from collections.abc import Sequence

from wakeline.events.errors import InputError
from wakeline.events.position import format_position
from wakeline.events.words import counted, with_detail
from wakeline.projections.state import State
from wakeline.services.cli.options import Format
from wakeline.services.cli.process import run
from wakeline.services.cli.render.reports import state_report
from wakeline.services.common.formats.manifests.scene import Scene
from wakeline.services.common.query.status import is_recording
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.moments import format_time, moment_from
from wakeline.services.common.runtime.replay import replay
from wakeline.services.common.runtime.terminal import notice, print_json, print_table, progress, say
from wakeline.services.simulation.rewind.additions import facts_of
from wakeline.services.simulation.rewind.branch import HORIZON_MS
from wakeline.services.simulation.rewind.comparison import Comparison, Fate, compare
from wakeline.services.simulation.rewind.sequel import Sequel, read_sequel


def simulate_from(
    where: LogOptions, at: str | None, scene: Scene, without_nodes: Sequence[str], output: Format
) -> None:
    moment = moment_from(at)

    async def read() -> tuple[State, int, Sequel]:
        async with log_for_reading(where) as log:
            with progress("Reading records") as update:
                past = (await replay(log, moment, update)).state
            if not past.position:
                raise InputError("The log holds no events by then, so there is nothing to go on.")
            now_ms = max(past.time_ms, (moment and moment.time_ms) or 0)
            return past, now_ms, await read_sequel(log, past, now_ms + HORIZON_MS)

    past, now_ms, sequel = run(read())
    if sequel.damage:
        notice(f"What did happen is known only in part. {sequel.damage}")
    if is_recording(past):
        notice("This log is a recording, so Wakeline takes the place of the cluster's scheduler.")
    if past.writers.brake.stops != "none":
        notice(f"The brake stopped {past.writers.brake.stops} then, and does so here too.")
    found = compare(past, now_ms, sequel, without_nodes, facts_of(scene, past, now_ms))
    start = {"position": format_position(past.position), "time": format_time(now_ms)}
    if output is Format.JSON:
        more = {"from": start, "differences": found.differences, "unrelated": found.unrelated}
        print_json(state_report(found.state) | more)
    else:
        say(f"The {HORIZON_MS // 1000} s after position {start['position']} ({start['time']}):")
        _print_differences(found)


def _print_differences(found: Comparison) -> None:
    if found.differences:
        say()
        rows = (
            (
                each.namespace,
                each.name,
                _in_words(each.did),
                with_detail(_in_words(each.would), each.would.reason),
            )
            for each in found.differences
        )
        print_table(("NAMESPACE", "POD", "DID", "WOULD HAVE"), rows)
        say()
        tally = Counter(each.would.result for each in found.differences)
        results = ", ".join(f"{count:,} {result}" for result, count in tally.most_common())
        say(f"{counted(len(found.differences), 'pod')} would have fared otherwise: {results}.")
    else:
        say("No pod would have fared otherwise.")
    if found.unrelated:
        say(f"Left out: {counted(found.unrelated, 'pod')} that would differ with no change too.")


def _in_words(fate: Fate) -> str:
    return f"on {fate.node}" if fate.node else fate.result
