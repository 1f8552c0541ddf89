"""S3 and Google Cloud Storage, opened with the credentials given, or the pod's if asked to."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from goldgate.api.problem import Problem
from goldgate.api.reasons import Reason

_GOOGLE_STORAGE = "https://storage.googleapis.com"
_GOOGLE_TOKENS = "https://oauth2.googleapis.com/token"
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/devstorage.read_only"
_ENDPOINT_KEYS = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "gs": ("STORAGE_EMULATOR_HOST",),
    "hf": ("HF_ENDPOINT",),
}


def setting(credentials: Mapping[str, str], *keys: str) -> str | None:
    """The first of these that is set. A Secret made from a file often ends in a newline."""
    return next(filter(None, (credentials.get(key, "").strip() for key in keys)), None)


def own_endpoint(uri: str, credentials: Mapping[str, str]) -> str | None:
    """The server that the credentials name in place of the provider's."""
    endpoint = setting(credentials, *_ENDPOINT_KEYS.get(uri.partition("://")[0], ()))
    return endpoint and endpoint.rstrip("/")


def filesystem(uri: str, credentials: Mapping[str, str], *, pod_identity: bool = False) -> Any:
    """The fsspec filesystem of an s3:// or gs:// URI. With no key or identity it is anonymous."""
    scheme = uri.partition("://")[0]
    if scheme not in ("s3", "gs"):
        raise Problem(Reason.UNSUPPORTED_URI, "a bucket's URI starts with s3:// or gs://")
    endpoint = own_endpoint(uri, credentials)
    # The identity is never shown to a server that a Secret names.
    has_identity = pod_identity and endpoint == own_endpoint(uri, os.environ)
    try:
        return (_s3 if scheme == "s3" else _gs)(credentials, endpoint, has_identity)
    except ImportError:
        raise Problem(
            Reason.MISSING_EXTRA, f"{scheme}:// needs the extra goldgate[{scheme}]"
        ) from None


def _s3(credentials: Mapping[str, str], endpoint: str | None, has_identity: bool) -> Any:
    from aiobotocore.session import AioSession  # type: ignore[import-untyped]
    from s3fs import S3FileSystem

    key = setting(credentials, "AWS_ACCESS_KEY_ID")
    secret = setting(credentials, "AWS_SECRET_ACCESS_KEY")
    if (key is None) != (secret is None):
        # Given half, botocore would look for the rest in the environment.
        raise Problem(Reason.ACCESS_DENIED, "give both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    no_profile = {
        "profile": (None, None, None, None),
        "config_file": (None, None, os.devnull, None),
        "credentials_file": (None, None, os.devnull, None),
    }
    return S3FileSystem(
        anon=key is None and not has_identity,
        key=key,
        secret=secret,
        token=setting(credentials, "AWS_SESSION_TOKEN"),
        endpoint_url=endpoint,
        client_kwargs={
            "region_name": setting(credentials, "AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
        },
        # The mode "auto" would ask the instance metadata service.
        config_kwargs={"ignore_configured_endpoint_urls": True, "defaults_mode": "legacy"},
        session=AioSession(no_profile),
        skip_instance_cache=True,
        use_listings_cache=False,
    )


def _gs(credentials: Mapping[str, str], endpoint: str | None, has_identity: bool) -> Any:
    # Even when anonymous, gcsfs's telemetry asks the instance metadata service.
    os.environ["GCSFS_NO_TELEMETRY"] = "true"
    from gcsfs.core import GCSFileSystem

    return GCSFileSystem(
        project="",
        access="read_only",
        token=_google_credentials(credentials) or (has_identity and _google_identity()) or "anon",
        endpoint_url=endpoint or _GOOGLE_STORAGE,
        skip_instance_cache=True,
        use_listings_cache=False,
    )


def _google_identity() -> Any:
    import google.auth
    from google.auth.exceptions import GoogleAuthError

    try:
        return google.auth.default([_GOOGLE_SCOPE])[0]
    except GoogleAuthError as error:
        cause = f"the pod has no Google identity ({type(error).__name__}): bind its service account"
        raise Problem(Reason.ACCESS_DENIED, cause) from None


def _google_credentials(credentials: Mapping[str, str]) -> Any:
    """Always an object: gcsfs takes a string for a file's name, or for a way to search."""
    from google.oauth2 import credentials as user
    from google.oauth2 import service_account

    users: Any = user.Credentials
    services: Any = service_account.Credentials
    if token := setting(credentials, "GOOGLE_OAUTH_ACCESS_TOKEN"):
        return users(token)
    if (key := setting(credentials, "GOOGLE_APPLICATION_CREDENTIALS")) is None:
        return None
    try:
        # A path in a Secret would name a file of the operator's.
        if credentials is os.environ and not key.startswith("{"):
            key = Path(key).read_text(encoding="utf-8")
        # The key must not choose where requests go.
        info = json.loads(key) | {"token_uri": _GOOGLE_TOKENS, "universe_domain": "googleapis.com"}
        if info["type"] == "authorized_user":
            return users.from_authorized_user_info(info)
        return services.from_service_account_info(info, scopes=[_GOOGLE_SCOPE])
    except (OSError, ValueError, KeyError, TypeError):
        cause = "GOOGLE_APPLICATION_CREDENTIALS must hold the JSON key of a service account"
        raise Problem(Reason.ACCESS_DENIED, cause) from None
