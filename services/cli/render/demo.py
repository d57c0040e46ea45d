"""Prints a demo run: in colour and at a reader's pace in a terminal, and at once elsewhere."""

import asyncio
import textwrap

from rich.console import Console
from rich.text import Text

from wakeline.services.simulation.demo.running import DemoRun
from wakeline.services.simulation.demo.stage import Line

_PAUSES_S = {"act": 0.7, "text": 0.3, "event": 0.07}
# However long the story, its pauses come to no more than this.
_ALL_PAUSES_S = 6
_COLOURS = {"held": "yellow", "admitted": "green", "voided": "red", "match": "green"}
_WIDEST = 100
_MARGIN = " " * 3


class Narrator:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._acts = 0

    async def tell(self, title: str, demo_run: DemoRun, commands: list[tuple[str, str]]) -> None:
        lines = [*demo_run.lines, *_digest_lines(demo_run.digests)]
        wanted_s = sum(_PAUSES_S.get(line.style, 0) for line in lines)
        pace = min(1, _ALL_PAUSES_S / wanted_s) if self._console.is_terminal else 0
        self._console.print(Text(title, "bold"))
        self._print(
            "", "The real services run on a simulated cluster. Lines with a position quote the log."
        )
        for line in lines:
            await asyncio.sleep(_PAUSES_S.get(line.style, 0) * pace)
            self._print_line(line)
        self._console.print(Text("\nThe log is yours to explore:", "bold"))
        width = max(len(command) for command, _ in commands)
        for command, shows in commands:
            comment = (f"  # {shows}", "dim")
            self._console.print(Text.assemble(_MARGIN, (command.ljust(width), "cyan"), comment))

    def _print_line(self, line: Line) -> None:
        if line.style == "act":
            self._acts += 1
            self._console.print(Text(f"\n{self._acts}. {line.text}", "bold"))
        elif line.style in ("text", "match"):
            self._print(_MARGIN, line.text, _COLOURS.get(line.style, ""))
        elif line.style == "digest":
            self._print(_MARGIN * 2, line.text)
        else:
            source = f"{_MARGIN}{line.position:>7}  {line.writer:<10}  "
            self._print(source, line.text, _COLOURS.get(line.style, ""))

    def _print(self, lead: str, text: str, style: str = "") -> None:
        room = max(30, min(self._console.width, _WIDEST) - len(lead))
        parts = textwrap.wrap(text, room, break_on_hyphens=False, break_long_words=False)
        for part in parts if self._console.is_terminal else [text]:
            self._console.print(Text.assemble((lead, "dim"), (part, style)))
            lead = " " * len(lead)


def _digest_lines(digests: dict[str, str]) -> list[Line]:
    lines = [Line("act", "Compare the digests")]
    lines += [Line("digest", f"{digest}  {source}") for source, digest in digests.items()]
    if len(set(digests.values())) == 1:
        return [*lines, Line("match", f"All {len(digests)} digests match.")]
    return [*lines, Line("text", "They differ.")]
