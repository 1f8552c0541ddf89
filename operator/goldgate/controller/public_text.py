"""Text for those who may not be allowed to read the resources: /metrics and notifications."""

import re

# In hf://repo@revision, what is before the @ is no user.
_USER = re.compile(r"(?<=://)(?<!\bhf://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?\S*")


def without_credentials(text: str) -> str:
    """URLs lose their user and query. The gate refuses such a URI, but it is named meanwhile."""
    return _QUERY.sub(r"\1", _USER.sub("", text))
