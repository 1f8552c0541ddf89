"""S3 is moto. The web, the Hub and Google's JSON API are one small loopback server."""

import gzip
import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from moto.server import ThreadedMotoServer

from goldgate.api.reasons import Problem
from goldgate.replay import remote
from goldgate.replay.remote import filesystem, read_url

pytestmark = pytest.mark.slow

SECRET = "s3cr3t"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        page = self.server.pages.get(self.path.partition("?")[0], (404, {}, b""))
        status, headers, body = page.pop(0) if isinstance(page, list) else page
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    servers = []

    def start(pages):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.pages, server.seen = pages, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def problem(uri, credentials=None, allows=None, **options):
    with pytest.raises(Problem) as caught:
        read_url(uri, credentials=credentials or {}, allows=allows, **options)
    assert SECRET not in str(caught.value)
    return caught.value.reason


def drip():
    while True:
        time.sleep(0.02)
        yield b"x"


def test_a_hub_token_goes_to_the_hub_and_not_to_where_it_redirects(serve):
    cdn = serve({"/blob": (200, {}, b"cases")})
    path = "/datasets/acme/gold/resolve/refs%2Fpr%2F1/a/my%20set.csv"
    hub = serve({path: (302, {"Location": f"{cdn.url}/blob"}, b"")})
    uri, asked = "hf://datasets/acme/gold@refs/pr/1/a/my set.csv", []
    credentials = {"HF_ENDPOINT": hub.url, "HF_TOKEN": f"{SECRET}\n"}
    data = read_url(uri, credentials=credentials, allows=lambda url: not asked.append(url))
    assert data == b"cases"
    assert (hub.seen, cdn.seen) == ([(path, f"Bearer {SECRET}")], [("/blob", None)])
    assert asked == [uri, f"{hub.url}/", f"{cdn.url}/blob"]


def test_a_rate_limit_is_waited_out_unless_it_outlasts_the_download(serve):
    path, uri = "/datasets/acme/gold/resolve/main/a.csv", "hf://datasets/acme/gold/a.csv"
    spent = (429, {"RateLimit": '"resolvers";r=0;t=100'}, b"")
    hub = serve({path: [(429, {}, b"slow down"), (200, {}, b"cases"), spent]})
    credentials = {"HF_ENDPOINT": hub.url}
    assert read_url(uri, credentials=credentials, allows=None) == b"cases"
    with pytest.raises(Problem, match="HTTP 429"):
        read_url(uri, credentials=credentials, allows=None, seconds=60)
    assert len(hub.seen) == 3


def test_a_redirect_out_of_the_allowed_prefixes_is_not_followed(serve):
    server = serve({"/ok/a": (302, {"Location": f"/private?token={SECRET}"}, b"")})
    prefix = f"{server.url}/ok/"
    assert problem(f"{prefix}a", allows=lambda url: url.startswith(prefix)) == "URLNotAllowed"
    assert server.seen == [("/ok/a", None)]


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        ((404, {}, b""), "SourceNotFound"),
        ((403, {}, SECRET.encode()), "AccessDenied"),
        ((503, {}, b""), "SourceUnavailable"),
        ((302, {"Location": "/a"}, b""), "SourceUnavailable"),
        ((200, {"Content-Length": "50"}, b"cut short"), "SourceUnavailable"),
        ((200, {"Content-Length": "101"}, b""), "SourceTooLarge"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 101)), "SourceTooLarge"),
    ],
)
def test_a_bad_answer_is_a_problem_that_quotes_no_credential(serve, monkeypatch, page, reason):
    monkeypatch.setattr(remote, "MAX_BYTES", 100)
    url = f"{serve({'/a': page}).url}/a?signature={SECRET}"
    assert problem(url, {"HTTP_AUTHORIZATION": f"Bearer {SECRET}"}) == reason


def test_a_server_that_drips_is_given_up_on(serve):
    assert problem(f"{serve({'/a': (200, {}, drip())}).url}/a", seconds=0.2) == "SourceUnavailable"


def test_a_malformed_credential_is_not_quoted(serve):
    credentials = {"HTTP_AUTHORIZATION": f"a\n{SECRET}"}
    assert problem(f"{serve({}).url}/a", credentials) == "SourceUnavailable"


@pytest.mark.parametrize(
    "uri",
    [
        "{file}",
        "file://{file}",
        "simplecache::file://{file}",
        "{url}/ok/../a",
        "{url}/ok/%2e%2e/a",
        f"http://user:{SECRET}@{{host}}/a",
    ],
)
def test_local_files_and_ways_round_a_prefix_are_refused(serve, tmp_path, uri):
    (file := tmp_path / "a.csv").write_text("input\nq")
    server = serve({"/a": (200, {}, b"x")})
    uri = uri.format(file=file, url=server.url, host=server.url.removeprefix("http://"))
    assert problem(uri) == "UnsupportedURI"
    assert server.seen == []


def test_a_redirect_to_a_local_file_is_refused(serve, tmp_path):
    (file := tmp_path / "a.csv").write_text("input\nq")
    server = serve({"/a": (302, {"Location": file.as_uri()}, b"")})
    assert problem(f"{server.url}/a") == "URLNotAllowed"


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    credentials = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    files = filesystem("s3://evals", credentials)
    files.call_s3("create_bucket", Bucket="evals")
    files.pipe({"evals/sets/a.csv": b"cases", "evals/empty.csv": b"", "evals/big.csv": b"x" * 101})
    yield credentials
    server.stop()


@pytest.mark.parametrize(("key", "data"), [("sets/a.csv", b"cases"), ("empty.csv", b"")])
def test_an_object_is_read_from_s3(s3, key, data):
    assert read_url(f"s3://evals/{key}", credentials=s3, allows=None) == data


@pytest.mark.parametrize(
    ("key", "reason"),
    [("gone.csv", "SourceNotFound"), ("sets", "SourceNotFound"), ("big.csv", "SourceTooLarge")],
)
def test_an_unusable_s3_object_is_a_problem(s3, monkeypatch, key, reason):
    monkeypatch.setattr(remote, "MAX_BYTES", 100)
    assert problem(f"s3://evals/{key}", s3) == reason


def test_a_secrets_endpoint_must_be_allowed_too(s3):
    assert (
        problem("s3://evals/sets/a.csv", s3, lambda url: url.startswith("s3:")) == "URLNotAllowed"
    )


@pytest.mark.parametrize(
    ("uri", "endpoint"),
    [
        ("s3://evals/a.csv", "AWS_ENDPOINT_URL"),
        ("gs://evals/a.csv", "STORAGE_EMULATOR_HOST"),
        ("hf://acme/evals/a.csv", "HF_ENDPOINT"),
    ],
)
def test_ambient_credentials_are_never_used(serve, monkeypatch, uri, endpoint):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "HF_TOKEN"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", SECRET)
    server = serve({})
    assert problem(uri, {endpoint: server.url}) == "SourceNotFound"
    assert {authorization for _, authorization in server.seen} == {None}


def test_an_object_is_read_from_google_storage_with_a_token(serve):
    info = {"kind": "storage#object", "name": "a.csv", "size": "5"}
    server = serve(
        {
            "/storage/v1/b/evals/o/a.csv": (200, {}, json.dumps(info).encode()),
            "/download/storage/v1/b/evals/o/a.csv": (200, {}, b"cases"),
        }
    )
    credentials = {"STORAGE_EMULATOR_HOST": server.url, "GOOGLE_OAUTH_ACCESS_TOKEN": SECRET}
    assert read_url("gs://evals/a.csv", credentials=credentials, allows=None) == b"cases"
    assert server.seen[-1][1] == f"Bearer {SECRET}"


def test_a_secret_cannot_name_a_local_key_file_or_give_half_a_key(serve, tmp_path):
    user = {"type": "authorized_user", "refresh_token": "r", "client_id": "i", "client_secret": "s"}
    (file := tmp_path / "key.json").write_text(json.dumps(user))
    endpoints = dict.fromkeys(("STORAGE_EMULATOR_HOST", "AWS_ENDPOINT_URL"), serve({}).url)
    for uri, credentials in (
        ("gs://evals", {"GOOGLE_APPLICATION_CREDENTIALS": str(file)}),
        ("s3://evals", {"AWS_ACCESS_KEY_ID": "id"}),
    ):
        with pytest.raises(Problem, match="AccessDenied"):
            filesystem(uri, endpoints | credentials)
