"""Spells a Redis URL's TLS parameters out, so that every client of it verifies the server.

Kombu verifies nothing unless it is told to, nor when it is told in words that it does not know.
"""

import ssl
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

# The spellings that one of Kombu and redis-py takes, and one that both do. The default comes first.
_CHOICES: dict[str, dict[str, tuple[str, ...]]] = {
    "ssl_cert_reqs": {
        "required": ("required", "cert_required", "optional", "cert_optional"),
        "none": ("none", "cert_none"),
    },
    "ssl_check_hostname": {"true": ("true", "yes", "1"), "false": ("false", "no", "0")},
}
_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


def verifying(url: str) -> str:
    """Any other broker's URL stays as it is. Raises ValueError."""
    # Kombu reads a semicolon as the start of another server's URL.
    return ";".join(map(_verifying, url.split(";")))


def is_untrusted(error: BaseException | None) -> bool:
    """Whether a certificate that failed the check lies beneath this error."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _verifying(url: str) -> str:
    if not url.lower().startswith(("redis://", "rediss://")):
        return url
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    # To Kombu, such a parameter means TLS under either scheme.
    if parts.scheme == "redis" and not any(name.startswith("ssl_") for name in query):
        return url
    for name, choices in _CHOICES.items():
        given = query.get(name, next(iter(choices)))
        meant = [choice for choice, spellings in choices.items() if given.lower() in spellings]
        if not meant:
            raise ValueError(f"{name} must be {' or '.join(choices)}, not '{given}'")
        query[name] = meant[0]
    for name in _FILES:
        if name in query and not Path(query[name]).is_file():
            raise ValueError(f"{name} names {query[name]}, which is no file")
    return f"rediss://{parts.netloc}{parts.path}?{urlencode(query)}"
