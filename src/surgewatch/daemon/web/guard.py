"""Who may use the web server."""

import base64
import binascii
import hmac
from ipaddress import ip_address

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from surgewatch.config import Http

_OWN_HEADER = "X-Surgewatch"
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="surgewatch"'}


def refusal(request: Request, http: Http) -> Response | None:
    if not _is_our_name(request.headers.get("host", ""), http.hosts):
        return PlainTextResponse("Unknown host name. Add it to hosts under [http].\n", 400)
    if http.token and request.scope["path"] != "/healthz":
        given = _token_in(request.headers.get("authorization", ""))
        if not hmac.compare_digest(given, http.token.get_secret_value().encode()):
            return PlainTextResponse(
                "Give the token: as a bearer token, or as the password for any user name.\n",
                401,
                # The console tells of an old token itself, in place of a prompt at each refresh.
                None if given and _OWN_HEADER in request.headers else _CHALLENGE,
            )
    if request.method not in ("GET", "HEAD") and not _may_change(request, http):
        return PlainTextResponse(f"A change needs the token, and the header {_OWN_HEADER}.\n", 403)
    return None


def _may_change(request: Request, http: Http) -> bool:
    """A browser sends a remembered password for any site, but adds our header only for our own."""
    is_foreign = request.headers.get("sec-fetch-site", "same-origin") != "same-origin"
    return bool(http.token) and _OWN_HEADER in request.headers and not is_foreign


def _is_our_name(header: str, hosts: list[str]) -> bool:
    """A foreign site can point its own name at this machine, but not an address."""
    name = header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
    try:
        ip_address(name)
    except ValueError:
        return name.lower() in ("localhost", *map(str.lower, hosts))
    return True


def _token_in(header: str) -> bytes:
    scheme, _, value = header.partition(" ")
    if scheme.lower() != "basic":
        return value.encode("latin-1") if scheme.lower() == "bearer" else b""
    try:
        return base64.b64decode(value.encode("latin-1")).partition(b":")[2]
    except binascii.Error:
        return b""
