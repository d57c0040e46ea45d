"""`wakeline why`."""

import shutil
import sys
import textwrap

from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.querying import At, SecondWord, ThingName, ask, joined
from wakeline.services.common.query.finding import resolve
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.why.case import Why
from wakeline.services.common.query.why.explain import why
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.common.runtime.terminal import print_json, printable, say

_WIDEST = 120


def command(
    where: LogOptions,
    thing: ThingName,
    second_word: SecondWord = None,
    namespace: Namespace = None,
    at: At = None,
    output: Output = Format.TEXT,
) -> None:
    """Explain why a pod waits, fails or has gone, or what is wrong with a workload or a node.

    Try pod/NAME, deploy/NAME, job/NAME, node/NAME, pdb/NAME, workerset/NAME or queue/PATH.
    """
    moment = moment_from(at)

    async def question(indexed: IndexedLog, listener: Listener) -> Why:
        found = await resolve(indexed, joined(thing, second_word), namespace)
        return await why(indexed, found, moment, listener)

    ask(where, question, print_json if output is Format.JSON else print_why, up_to=moment)


def print_why(answer: Why) -> None:
    _paragraph("", answer.summary)
    source = "Worked out afterwards" if answer.summary_source == "derived" else "As logged"
    say(f"({source}, up to position {answer.position} at {answer.time}.)")
    for warning in answer.warnings:
        say()
        _paragraph("Warning: ", warning)
    if answer.chain:
        say()
        say("What was logged:")
        places = max(len(each.position or "") for each in answer.chain)
        writers = max(len(each.writer or "") for each in answer.chain)
        # The date is shown only where it differs from the one above.
        same_day = all((each.time or "")[:10] == answer.time[:10] for each in answer.chain)
        for each in answer.chain:
            time = (each.time or "")[11 if same_day else 0 :]
            _paragraph(
                f"  {each.position:<{places}}  {time}  {each.writer:<{writers}}  ", each.text
            )
    for heading, sentences in (
        ("Worked out afterwards:", answer.findings),
        ("What would help (worked out afterwards):", answer.remedies),
    ):
        if sentences:
            say()
            say(heading)
            for each in sentences:
                _paragraph("  - ", each.text)


def _paragraph(lead: str, text: str) -> None:
    """Lines are broken only in a terminal, so that grep finds whole sentences."""
    lead, text = printable(lead), printable(text)
    width = min(shutil.get_terminal_size().columns, _WIDEST) - len(lead)
    lines = [text]
    if sys.stdout.isatty() and width >= 30:
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    print(lead + f"\n{' ' * len(lead)}".join(lines))
