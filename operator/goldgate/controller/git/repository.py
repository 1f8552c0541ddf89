"""Carries out a request on a repository, with no work tree. Its branch only moves forward."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from goldgate.api.reasons import Problem, Reason
from goldgate.api.target import GitPlace
from goldgate.controller.git.forges import Forge, PullRequest
from goldgate.controller.git.program import Git, repository_at
from goldgate.release.change import CommitRequest, CommitResult, CommitState, branch_of
from goldgate.targets.yaml_value import with_value

_TRIES = 8
_COMMITS_SEARCHED = 200
_MOST_YAML_BYTES = 2**20

CheckClaims = Callable[[str], Awaitable[None]]
"""Given the file's text, raises a Problem if the place is another rollout's too."""


async def carry_out(
    request: CommitRequest,
    secret: Mapping[str, str],
    allowed_urls: Sequence[str],
    may_write: Callable[[], bool],
    check_claims: CheckClaims,
) -> CommitResult:
    forge = Forge(request.place, secret, allowed_urls)
    async with repository_at(request.place.url, secret) as git:
        return await _Repository(git, forge, request, may_write, check_claims).carry_out()


async def may_push(place: GitPlace, secret: Mapping[str, str], allowed_urls: Sequence[str]) -> bool:
    """Whether the Secret may push to any branch. Nothing is sent."""
    async with repository_at(place.url, secret) as git:
        ran = await git.run("push", "--dry-run", "origin", f":refs/heads/{branch_of('none')}")
    # Gitea lets a reader begin a push.
    return ran.is_ok and not await Forge(place, secret, allowed_urls).forbids_pushing()


@dataclass
class _Repository:
    git: Git
    forge: Forge
    request: CommitRequest
    may_write: Callable[[], bool]
    check_claims: CheckClaims
    remarks: list[str] = field(default_factory=list)

    async def carry_out(self) -> CommitResult:
        request, pull = self.request, None
        if request.withdraws:
            await self._withdraw(branch_of(request.withdraws))
        # Asked first: what is merged meanwhile then shows in the file.
        is_withdrawn = request.withdraws == request.change
        proposed = None if is_withdrawn else await self._head_of(request.own_branch)
        if proposed:
            with suppress(Problem):
                pull = await self.forge.find(request.own_branch)
        found = await self._write(proposed, is_declined=bool(pull and not pull.is_open))
        if found.where is CommitState.PROPOSED:
            pull = pull or await self._open_pull_request()
            url = pull and self.git.public(pull.url.encode(errors="replace"))
            found = replace(found, pull_request=url)
        elif proposed:
            await self._withdraw(request.own_branch)
        return replace(found, remarks=tuple(self.remarks))

    async def _write(self, proposed: str | None, *, is_declined: bool) -> CommitResult:
        request, branch, refusals = self.request, self.request.place.branch, 0
        tip = await self._fetch(branch)
        for attempt in range(_TRIES):
            mode, text = await self._read(tip)
            own = await self._own_commit(tip)
            is_first = request.may_push and not (own or proposed)
            if is_first and not request.is_own_place:
                await self.check_claims(text)
            edited = await self._edited(text, is_needed=is_first)
            if edited == text:
                return CommitResult(CommitState.LANDED, own or tip, is_own=bool(own or proposed))
            if own or is_declined or not (is_first or proposed):
                return CommitResult(CommitState.ABSENT)
            if proposed and (edited is None or not request.may_land):
                return await self._keep_proposing(proposed, tip, mode, edited)
            assert edited is not None
            commit = await self._commit(tip, mode, edited)
            refusal = await self._push(branch, commit, tip)
            if refusal is None:
                return CommitResult(CommitState.LANDED, commit)
            if proposed:
                return await self._keep_proposing(proposed, tip, mode, edited)
            await asyncio.sleep(random.uniform(0, 0.2 * attempt))
            before, tip = tip, await self._fetch(branch)
            # Only a branch that nobody else has moved is known to refuse for its own sake.
            is_refused = "[remote rejected]" in refusal and "cannot lock ref" not in refusal
            refusals += tip == before and is_refused
            if refusals > 1:
                if refusal := await self._push(request.own_branch, commit, None):
                    raise Problem(Reason.GIT_UNAVAILABLE, f"the push was refused: {refusal}")
                return CommitResult(CommitState.PROPOSED, commit)
        message = f"others pushed to {branch} first, {_TRIES} times in a row"
        raise Problem(Reason.GIT_UNAVAILABLE, message)

    async def _keep_proposing(
        self, proposed: str, tip: str, mode: str, edited: str | None
    ) -> CommitResult:
        """Rebuild a proposal whose merge would bring back commits since taken off the branch."""
        branch = self.request.own_branch
        own = await self._own_commit(await self._fetch(branch))
        parent = own and await self.git.text("rev-parse", f"{own}^")
        # With none, the branch is further ahead than was fetched.
        shared = own and (await self.git.run("merge-base", parent, tip)).output.decode().strip()
        if shared in ("", parent):
            return CommitResult(CommitState.PROPOSED, proposed)
        commit = edited and await self._commit(tip, mode, edited)
        if commit and not await self._push(branch, commit, proposed):
            return CommitResult(CommitState.PROPOSED, commit)
        self.remarks.append(f"{self.request.place.branch} was rewritten under it")
        return CommitResult(CommitState.ABSENT)

    async def _open_pull_request(self) -> PullRequest | None:
        request = self.request
        self._require_lead()
        try:
            title = request.message.partition("\n")[0]
            # Not on the word of a lookup that may have failed.
            pull = await self.forge.find(request.own_branch)
            return pull or await self.forge.open(request.own_branch, title, request.report)
        except Problem as problem:
            self.remarks.append(f"no pull request could be opened, as {problem.message}")
            return None

    async def _withdraw(self, branch: str) -> None:
        """Close and delete a proposal. A server may forbid that, which must not stop a rollback."""
        if not (head := await self._head_of(branch)):
            return
        self._require_lead()
        # Where this fails, deleting the branch closes it too.
        with suppress(Problem):
            if (pull := await self.forge.find(branch)) and pull.is_open:
                await self.forge.close(pull)
        if await self._push(branch, "", head):
            self.remarks.append(f"the server refused to delete {branch}: delete it, unmerged")

    async def _own_commit(self, tip: str) -> str:
        trailer = self.request.trailer
        return await self.git.text("rev-list", "-1", "-F", f"--grep={trailer}", tip)

    async def _head_of(self, branch: str) -> str | None:
        reference = f"refs/heads/{branch}"
        lines = (await self.git.text("ls-remote", "origin", reference)).splitlines()
        return next((line.split()[0] for line in lines if line.split()[1:] == [reference]), None)

    async def _fetch(self, branch: str, *more: str) -> str:
        """Fetch a branch's recent commits. A file is fetched only when it is read."""
        options = ("--quiet", "--no-tags", "--filter=blob:none", f"--depth={_COMMITS_SEARCHED}")
        kept = "refs/goldgate/" + ("tip" if branch == self.request.place.branch else "own")
        await self.git.output("fetch", *options, *more, "origin", f"+refs/heads/{branch}:{kept}")
        return await self.git.text("rev-parse", kept)

    async def _read(self, commit: str) -> tuple[str, str]:
        """The file's mode and text."""
        listed = await self.git.text("ls-tree", "-z", commit, "--", self.request.place.file)
        about, _, name = listed.rstrip("\0").partition("\t")
        if not (about.startswith("100") and name == self.request.place.file):
            raise self._in_the_file(
                f"it is no file of {self.request.place.branch}: correct target.git.file"
            )
        mode, _, blob = about.split()
        if not (await self.git.run("cat-file", "-s", blob)).is_ok:
            # A server on Git's old protocol may leave files out, and then not hand over one.
            await self._fetch(self.request.place.branch, "--refetch", "--no-filter")
        if int(await self.git.text("cat-file", "-s", blob)) > _MOST_YAML_BYTES:
            raise self._in_the_file("it is larger than 1 MiB")
        try:
            return mode, (await self.git.output("cat-file", "blob", blob)).decode()
        except UnicodeDecodeError:
            raise self._in_the_file("it is not UTF-8") from None

    async def _edited(self, text: str, *, is_needed: bool) -> str | None:
        request = self.request
        try:
            return await asyncio.to_thread(
                with_value,
                text,
                self.request.place.path,
                request.value,
                request.replaces,
                request.item,
            )
        except Problem as problem:
            if is_needed:
                raise self._in_the_file(problem.message, problem.reason) from None
            return None

    def _in_the_file(self, cause: str, reason: Reason = Reason.GIT_VALUE_NOT_FOUND) -> Problem:
        return Problem(reason, f"{self.request.place.file}: {cause}")

    async def _commit(self, parent: str, mode: str, text: str) -> str:
        git, message = self.git, f"{self.request.message}\n{self.request.trailer}\n"
        blob = await git.text("hash-object", "-w", "--no-filters", "--stdin", given=text.encode())
        await git.output("read-tree", parent)
        line = f"{mode} {blob}\t{self.request.place.file}\0".encode()
        await git.output("update-index", "-z", "--index-info", given=line)
        tree = await git.text("write-tree", "--missing-ok")
        return await git.commit(parent, tree, message)

    async def _push(self, branch: str, commit: str, expected: str | None) -> str | None:
        """Push, and return what the server said if it refused. Any other failure is raised."""
        self._require_lead()
        # A plain push also goes through on a branch that was set back, and so undoes that.
        lease = f"--force-with-lease=refs/heads/{branch}:{expected or ''}"
        refspec = f"{commit}:refs/heads/{branch}"
        ran = await self.git.run("push", "--porcelain", lease, "origin", refspec)
        refused = [line for line in ran.output.splitlines() if line.startswith(b"!")]
        if not (ran.is_ok or refused):
            raise ran.failure("push")
        return None if ran.is_ok else f"{self.git.public(refused[0])} {ran.complaint}"

    def _require_lead(self) -> None:
        if not self.may_write():
            raise Problem(Reason.LEADERSHIP_LOST, "this replica no longer leads")
