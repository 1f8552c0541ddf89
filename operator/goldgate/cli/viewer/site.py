"""Each address of the viewer: the query that it asks, and the page that shows the answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from goldgate.api.problem import Problem
from goldgate.api.rollout import SeenRollout
from goldgate.cli.cluster.query_client import Connection
from goldgate.kube.client import ROLLOUT
from goldgate.queries import P, Query, R, labels
from goldgate.queries.case_page import case_page
from goldgate.queries.overview import overview, rollout_page
from goldgate.queries.run_page import run_page
from goldgate.report.viewer.data import RolloutLine
from goldgate.report.viewer.labelling import LANGUAGES
from goldgate.report.viewer.pages import Pages
from goldgate_scorers.errors import InputError

Fields = Mapping[str, str]
"""Those of the path, the query string and the form."""


class Redirect(NamedTuple):
    to: str


@dataclass(frozen=True)
class Routes:
    connection: Connection
    pages: Pages
    namespace: str | None
    """None: all that the user may see."""
    by: str | None = None

    def opened_at(self, rollout: str | None, run: str | None) -> str:
        """The first page's path. It is made once now, so that a fault shows in the terminal."""
        self.pages.prepare()
        if not (rollout or run):
            self.home({})
            return self.pages.links.to()
        line = self._ask(run_page, {"run": run, "rollout": rollout})[1].line
        path = ("runs", run) if run else ("rollouts", line.namespace, line.rollout)
        return self.pages.links.to(*path)

    def home(self, fields: Fields) -> str:
        params, page = self._ask(overview, {**fields, "namespace": self.namespace})
        queues = self._ask(labels.queues, {})[1]
        lines, lack = self._live(page.rollouts, self.namespace)
        page = page.model_copy(update={"rollouts": lines})
        return self.pages.render("home", page=page, number=params.page, queues=queues, lack=lack)

    def rollout(self, fields: Fields) -> str:
        params, page = self._ask(rollout_page, fields)
        lines, lack = self._live([page.standing], page.standing.namespace)
        if own := [line for line in lines if line.rollout == page.standing.rollout]:
            page = page.model_copy(update={"standing": own[0]})
        else:
            lack = "This rollout has been deleted."
        return self.pages.render("rollout", page=page, number=params.page, lack=lack)

    def _live(
        self, stored: list[RolloutLine], namespace: str | None
    ) -> tuple[list[RolloutLine], str | None]:
        """By the cluster, which knows of newer edits too. Or else as stored, and why."""
        if self.connection.database_url:
            return stored, None
        try:
            found = self.connection.call(self.connection.kube.list(ROLLOUT, namespace))
        except Problem as problem:
            return stored, f"This shows what is stored, not the live status: {problem.message}"
        known = {(line.namespace, line.rollout): line for line in stored if line.has_runs}
        return [
            RolloutLine.of(each, known.get((each.metadata.namespace, each.metadata.name)))
            for each in map(SeenRollout.model_validate, found)
        ], None

    def run(self, fields: Fields) -> str:
        params, page = self._ask(run_page, fields)
        return self.pages.render("run", page=page, asked=params)

    def case(self, fields: Fields) -> str:
        params, page = self._ask(case_page, fields)
        return self.pages.render("case", page=page, asked=params)

    def label(self, fields: Fields) -> str | Redirect:
        params, answer = self._ask(labels.next_item, fields)
        kept, who = self._kept(fields), self.connection.labeller(self.by)
        if answer.item and not params.item:
            # An address of its own, so that going back shows the item again.
            return Redirect(self.pages.links.to("label", item=answer.item.id, **kept))
        return self.pages.render("label", **dict(answer), kept=kept, skip=params.skip, who=who)

    def store_label(self, fields: Fields) -> Redirect:
        if fields.get("label") not in ("pass", "fail"):
            raise InputError("a label is pass or fail")
        given = {fields.get("item", ""): fields["label"] == "pass"}
        self._ask(labels.add, {**fields, "by": self.connection.labeller(self.by), "labels": given})
        return Redirect(self.pages.links.to("label", **self._kept(fields)))

    def _kept(self, fields: Fields) -> dict[str, str]:
        """What stays the same from one item to the next."""
        kept = {key: fields[key] for key in ("namespace", "grader", "skip") if key in fields}
        return kept | {"lang": fields["lang"] if fields.get("lang") in LANGUAGES else "en"}

    def _ask(self, query: Query[P, R], fields: Mapping[str, object]) -> tuple[P, R]:
        params = query.parse({"namespace": self.namespace, **fields})
        return params, self.connection.ask(query, params)
