"""Who may ask. Answers reveal people's tastes, so it is whoever has the token, or without one this machine alone.

Listening on loopback is not enough for that: any site open in the user's browser can send requests there, and
can read the answers once it points its own name at 127.0.0.1.
"""

import functools
import hmac
import ipaddress
import re

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pmfkit.errors import PmfkitError
from pmfkit.server.refusals import Refusal

SHORTEST_TOKEN = 16

# These hold nothing about the data, and a browser must load the pages before it can be given the token.
_OPEN = re.compile(r"/(health|docs|openapi\.json|static/.*|static-offline-docs/.*)?")
_HOST = re.compile(r"\[(.+)\](?::\d+)?|([^:]+)(?::\d+)?")
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY"), (b"cache-control", b"no-store")]


@functools.lru_cache(64)
def is_loopback(host: str) -> bool:
    """No other name is looked up, since whoever owns a name decides where it points."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def checked_token(token: str) -> str:
    """The token without the white space around it, which a secret's file or a paste often adds."""
    token = token.strip()
    if not re.fullmatch(f"[!-~]{{{SHORTEST_TOKEN},}}", token):
        raise PmfkitError(f"the token must be at least {SHORTEST_TOKEN} ASCII characters, with no spaces inside it")
    return token


class Guard:
    """Plain ASGI, since it stands before every request."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (self._app if refusal is None else refusal.response())(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Refusal | None:
        headers = dict(scope["headers"])
        is_open = _OPEN.fullmatch(scope["path"].removeprefix(scope.get("root_path", "")))
        if self._token is not None:
            scheme, _, given = headers.get(b"authorization", b"").strip().partition(b" ")
            if is_open or (scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token.encode())):
                return None
            return Refusal("Authorization", "send the server's token as 'Bearer TOKEN'", 401)
        host = headers.get(b"host", b"")
        named = _HOST.fullmatch(host.decode("latin-1"))
        # The app may be run by another server, on any address. A Unix socket has no port.
        address, port = scope.get("server") or ("", None)
        if not (named and is_loopback(named[1] or named[2]) and (port is None or is_loopback(address))):
            return Refusal("Host", "a server with no token answers only at localhost, 127.0.0.1 or [::1]", 403)
        own_page = headers.get(b"sec-fetch-site", b"none") in (b"none", b"same-origin")
        if not (is_open or (own_page and headers.get(b"origin", b"//" + host).partition(b"//")[2] == host)):
            return Refusal("Origin", "a server with no token does not answer other sites' pages", 403)
        return None
