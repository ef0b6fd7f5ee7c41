"""Access control. Answers reveal people's tastes, so they go only to the token's holders, or else to this machine.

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
_PUBLIC_PATHS = re.compile(r"/(health|docs|openapi\.json|static/.*|static-offline-docs/.*)?")
_HOST_AND_PORT = re.compile(r"\[(.+)\](?::\d+)?|([^:]+)(?::\d+)?")
_SECURITY_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cache-control", b"no-store"),
]


@functools.lru_cache(64)
def is_loopback(host: str) -> bool:
    """Tell whether `host` is "localhost" or a loopback address.

    No other name is looked up, since whoever owns a name decides where it points.
    """
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def checked_token(token: str) -> str:
    """Check that a token is long enough, and return it without the white space that a file or a paste often adds."""
    token = token.strip()
    if not re.fullmatch(f"[!-~]{{{SHORTEST_TOKEN},}}", token):
        raise PmfkitError(f"the token must be at least {SHORTEST_TOKEN} ASCII characters, with no spaces inside it")
    return token


class Guard:
    """Middleware that refuses unauthorised requests and adds security headers. It is plain ASGI, for speed."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        responder = self._app if refusal is None else refusal.response()
        await responder(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Refusal | None:
        """Return why a request is refused, or None if it may pass.

        With a token, the request must bear it. Without one, the request must be addressed to loopback and must not come
        from another site's page.
        """
        headers = dict(scope["headers"])
        is_public = _PUBLIC_PATHS.fullmatch(scope["path"].removeprefix(scope.get("root_path", "")))
        if self._token is not None:
            scheme, _, given = headers.get(b"authorization", b"").strip().partition(b" ")
            has_token = scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token.encode())
            if is_public or has_token:
                return None
            return Refusal("Authorization", "send the server's token as 'Bearer TOKEN'", 401)
        host = headers.get(b"host", b"")
        named = _HOST_AND_PORT.fullmatch(host.decode("latin-1"))
        # The app may be run by another server, on any address. A Unix socket has no port.
        address, port = scope.get("server") or ("", None)
        names_loopback = named is not None and is_loopback(named[1] or named[2])
        arrived_on_loopback = port is None or is_loopback(address)
        if not (names_loopback and arrived_on_loopback):
            return Refusal("Host", "a server with no token answers only at localhost, 127.0.0.1 or [::1]", 403)
        own_page = headers.get(b"sec-fetch-site", b"none") in (b"none", b"same-origin")
        origin_host = headers.get(b"origin", b"//" + host).partition(b"//")[2]
        if not (is_public or (own_page and origin_host == host)):
            return Refusal("Origin", "a server with no token does not answer other sites' pages", 403)
        return None
