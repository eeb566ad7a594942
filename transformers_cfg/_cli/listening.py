"""What the commands that listen on a port have in common."""

import argparse
import ipaddress
import os
import socket
import warnings
from importlib.util import find_spec

from .options import whole_number


def add_address_arguments(parser: argparse.ArgumentParser, port: int) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="default: %(default)s, so this machine only")
    add("--port", type=whole_number(0, 65535), default=port, help=f"default: {port}; 0 for any")


def needs_extra(extra: str, *packages: str) -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        raise ImportError(
            f"this command needs the extra {extra!r}. In the project's folder, run: "
            f'pip install -e ".[{extra}]" (or anywhere: pip install {" ".join(missing)})'
        )


def reserve(host: str, port: int, *, is_guarded: bool = False) -> socket.socket:
    """A bound socket. A port that is taken should show before a model takes minutes to load."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if os.name == "posix":  # elsewhere, this would let two servers share the port
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        reason = getattr(error, "strerror", error)
        raise OSError(
            f"cannot listen on {host}:{port} ({reason}); choose another --host or --port"
        ) from None
    if not (is_guarded or ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
        warnings.warn(f"anyone who can reach {url_of(listener)} can use the model", stacklevel=2)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
