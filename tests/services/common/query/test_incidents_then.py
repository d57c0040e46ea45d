"""Incidents at past moments of the demo's night, and the moments to which they lead."""

import asyncio

import pytest
from msgspec.structs import replace

from support.asking import indexed, texts
from wakeline.events.log.memory import MemoryLog
from wakeline.services.common.query.incidents.listing import incidents
from wakeline.services.common.query.why.explain import why
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.simulation.demo.running import perform, scenarios

CAUSES = {
    "node_failure": "NotReady",
    "out_of_memory": "OOMKilled",
    "image_pull": "1.1-hotfx",
    "drain_blocked": "poddisruptionbudget",
    "quota": "requests.cpu",
    "preemption": "sweep",
    "long_wait": "Insufficient nvidia.com/gpu",
    "job_failed": "BackoffLimitExceeded",
}


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    log = MemoryLog("log")
    asyncio.run(perform(scenarios()["night"][1], log, tmp_path_factory.mktemp("night") / "saved"))
    return log.entries


async def test_until_tells_what_a_log_that_is_cut_there_tells(entries):
    def told(found):
        # An ongoing one needs no moment where the log ends.
        return [each if each.until else replace(each, ask_at=None) for each in found.incidents]

    summaries = set()
    async with indexed(entries) as whole, indexed([]) as cut:
        for entry in entries:
            cut.log.entries.append(entry)
            await cut.refresh()
            then = await incidents(whole, until=moment_from(str(entry.sequence)))
            assert told(then) == told(await incidents(cut)), entry.sequence
            summaries |= {each.summary for each in then.incidents}
    assert len(summaries) > len(CAUSES)


async def test_each_incident_leads_to_a_moment_at_which_why_shows_it(entries):
    async with indexed(entries) as log:
        asked = set()
        for end in (None, *range(len(entries), 0, -10)):
            for each in (await incidents(log, until=moment_from(end and str(end)))).incidents:
                if each.ask and (each.ask, each.ask_at) not in asked:
                    asked.add((each.ask, each.ask_at))
                    assert each.ask_at or not (each.until or end)
                    answer = await why(log, each.ask, moment_from(each.ask_at))
                    # Until the preemptor has its node, only the findings name its victims.
                    early = end and each.kind == "preemption"
                    said = " ".join([answer.summary, *texts(answer.findings if early else [])])
                    assert CAUSES[each.kind] in said, (each, said)
    assert len({thing for thing, _ in asked}) >= len(CAUSES)
