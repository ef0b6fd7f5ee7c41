"""A model behind HTTP. It needs the `serve` extra."""

from pmfkit.errors import needs_extra

with needs_extra("serve"):
    from pmfkit.server.app import create_app
    from pmfkit.server.running import serve

__all__ = ["create_app", "serve"]
