"""A run's progress as a bar. Only a terminal loads this, as rich is slow to import."""

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from goldgate.evaluation.local import READING
from goldgate.library.progress import ProgressLine
from goldgate.library.stderr import progress
from goldgate.report.words import plain


class Bar(ProgressLine):
    def __init__(self, runs: int) -> None:
        super().__init__(runs)
        self._spinner = Spinner("dots", style="yellow")
        self.live = Live(
            console=Console(stderr=True),
            get_renderable=self._drawn,
            transient=True,
            redirect_stdout=False,
        )

    def waiting_for(self, what: str | None) -> None:
        # A download draws bars of its own.
        if what != READING:
            self.live.start()
        elif self.step != READING:
            self.live.stop()
            progress(READING)
        super().waiting_for(what)

    def _drawn(self) -> RenderableType:
        if self.step or not self.expected:
            self._spinner.text = Text(self.step or "starting")
            return self._spinner
        line = Table.grid(padding=(0, 1))
        bar = ProgressBar(self.expected, self.done, width=24, complete_style="yellow")
        line.add_row(bar, Text(self.count(), no_wrap=True))
        return Group(line, Text(plain(self.scores()), "dim", no_wrap=True, overflow="ellipsis"))
