"""The operator's flags, settings file and logging."""

import logging
from pathlib import Path

from goldgate.cli.json_logs import json_handler
from goldgate.controller.settings import Profile, Settings
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden.documents import read_file, yaml_documents
from goldgate_scorers.golden.validation import validate


def parse_listen(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"--listen {text}: write HOST:PORT, such as 127.0.0.1:8080")
    return host.strip("[]"), int(port)


def read_settings(path: Path | None, ray_address: str | None) -> Settings:
    settings = Settings()
    if path:
        documents = list(yaml_documents(read_file(path), str(path)))
        if len(documents) != 1:
            raise InputError(f"{path}: one YAML document is needed, and it has {len(documents)}")
        settings = validate(Settings, documents[0])
    if ray_address is None:
        return settings
    if not ray_address.startswith(("http://", "https://")):
        raise InputError("--ray-address is the URL of Ray's Jobs API, such as http://ray-head:8265")
    default = settings.profiles.get("default", Profile())
    default = default.model_copy(update={"address": ray_address, "kube_ray": None})
    return settings.model_copy(update={"profiles": {**settings.profiles, "default": default}})


def configure_logging(*, as_json: bool) -> None:
    logging.basicConfig(
        level=logging.WARNING,
        format="%(asctime)s %(levelname)s %(name)s %(message)s",
        handlers=[json_handler() if as_json else logging.StreamHandler()],
    )
    logging.captureWarnings(True)
    logging.getLogger("goldgate").setLevel(logging.INFO)
