"""Writes the report as this gate's one comment on a pull request, on GitHub or Gitea."""

import json
import os
from itertools import count
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen


def call(method: str, path: str, body: object = None):
    data = None if body is None else json.dumps(body).encode()
    request = Request(os.environ["GITHUB_API_URL"] + path, data, method=method)
    request.add_header("Content-Type", "application/json")
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['TOKEN']}")
    with urlopen(request, timeout=60) as response:
        return json.load(response)


def own_name() -> str:
    try:
        return call("GET", "/user")["login"]
    except HTTPError:
        # GitHub tells a workflow's own token nothing of itself.
        return "github-actions[bot]"


def earlier(comments: str, marker: str) -> int | None:
    """Anyone can write the marker, so the author counts too."""
    name, last = own_name(), None
    for page in count(1):
        found = call("GET", f"{comments}?per_page=100&page={page}")
        # Gitea gives them all on every page.
        if not found or found == last:
            break
        for each in (last := found):
            if (each["user"] or {}).get("login") == name and each["body"].startswith(marker):
                return each["id"]
    return None


def main() -> None:
    issues = f"/repos/{os.environ['GITHUB_REPOSITORY']}/issues"
    comments = f"{issues}/{os.environ['PULL']}/comments"
    marker = f"<!-- goldgate: {quote(os.environ['GATE_NAME'])} -->"
    body = {"body": f"{marker}\n{Path(os.environ['COMMENT']).read_text(encoding='utf-8')}"}
    if id := earlier(comments, marker):
        call("PATCH", f"{issues}/comments/{id}", body)
    else:
        call("POST", comments, body)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        # As for a fork, whose token may only read. The verdict still decides the job.
        print(f"::warning::No comment was written ({error}). It needs pull-requests: write.")
