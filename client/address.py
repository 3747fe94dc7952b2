"""Where the server is, and the key for it. No message here quotes a secret."""

import ipaddress
import os
import re

import httpx

from fusewright.client.errors import InputError

SERVER_VARIABLE = "FUSEWRIGHT_SERVER"
KEY_VARIABLE = "FUSEWRIGHT_API_KEY"


def server_url(given: str | None) -> httpx.URL:
    text = (given or os.environ.get(SERVER_VARIABLE, "")).strip()
    if not text:
        raise InputError(f"No server is named. Give its URL, or set {SERVER_VARIABLE}.")
    malformed = InputError(
        "The server's URL must be of the form https://HOST[:PORT][/PATH]. "
        "Only localhost may go without http:// or https://."
    )
    has_scheme = "://" in text
    try:
        url = httpx.URL(text if has_scheme else f"http://{text}")
    except (httpx.InvalidURL, UnicodeError):
        raise malformed from None
    if url.userinfo:
        raise InputError(f"The server's URL holds a password. Put the key in {KEY_VARIABLE}.")
    is_http = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16
    # Guessing http:// for another host could send the key in the clear.
    if not is_http or url.query or url.fragment or not (has_scheme or is_loopback(url)):
        raise malformed
    return url


def api_key(given: str | None) -> str | None:
    # A secret that was pasted into a CI system often ends in a newline.
    key = (os.environ.get(KEY_VARIABLE, "") if given is None else given).strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(
            "The API key holds a space or a character that no key has. Copy it again, alone."
        )
    return key or None


def is_loopback(url: httpx.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"
