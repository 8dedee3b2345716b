"""The page, and a WebSocket that gives it one frame each time it asks."""

import asyncio
import contextlib
import errno
import ipaddress
import math
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiohttp import WSMsgType, web

from dynghost.errors import InputError
from dynghost.views.live.session import Session

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "script-src 'unsafe-inline'; connect-src 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}
_STATE_SECONDS = 0.2
"""Between the page's numbers and charts, which take it longer to draw than the pictures do."""


def listen(host: str, port: int) -> socket.socket:
    """Open the port now, so that a port in use is reported before any slow work."""
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"port {port} is in use; choose another with --port") from error
        raise InputError(f"can't listen on {host}, port {port}; check --host and --port") from error


@contextlib.contextmanager
def serving(listener: socket.socket, host: str, session: Session, page: str) -> Iterator[None]:
    """Serve the page during the `with` block, in a thread, as a notebook has a loop already."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        server = thread.submit(asyncio.run, _serve(listener, host, session, page, stop))
        server.add_done_callback(lambda _: session.ended.set())
        try:
            yield
        finally:
            stop.set()
        server.result()


async def _serve(
    listener: socket.socket, host: str, session: Session, page: str, stop: threading.Event
) -> None:
    @web.middleware
    async def guard(request: web.Request, handler: Any) -> web.StreamResponse:
        # Another site must not read the frames, neither directly nor through a name of its own.
        given = request.headers.get("Host", "")
        if not _is_own_host(given, host) or request.headers.get("Origin") not in (
            None,
            f"http://{given}",
        ):
            raise web.HTTPForbidden(text="This server answers only its own page.")
        return await handler(request)

    async def index(request: web.Request) -> web.Response:
        return web.Response(text=page, content_type="text/html", headers=_HEADERS)

    async def frames(request: web.Request) -> web.WebSocketResponse:
        channel = web.WebSocketResponse(max_msg_size=4096, compress=False, timeout=0.2)
        shown, told = 0, -math.inf
        await channel.prepare(request)
        channels.add(channel)
        with contextlib.suppress(ConnectionError):
            async for message in channel:
                with contextlib.suppress(ValueError, TypeError):  # No message may end the run.
                    request_body = message.json() if message.type == WSMsgType.TEXT else {}
                    if "next" not in request_body and session.rig:
                        session.rig.adjust(**request_body)
                        continue
                if display.shown == shown and told > -math.inf:
                    fresh.clear()
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(fresh.wait(), _STATE_SECONDS)
                if time.monotonic() - told >= _STATE_SECONDS:
                    told = time.monotonic()
                    await channel.send_json(session.state())
                before, shown = shown, display.shown
                await channel.send_bytes(display.pictures() if shown > before else b"")
        channels.discard(channel)
        return channel

    async def say_goodbye(channel: web.WebSocketResponse) -> None:
        """Unasked, so that a paused or hidden page also learns how the run ended."""
        with contextlib.suppress(ConnectionError):
            await channel.send_json(session.state())
            await channel.send_bytes(display.pictures())
        await channel.close()

    channels: set[web.WebSocketResponse] = set()
    display, fresh, loop = session.display, asyncio.Event(), asyncio.get_running_loop()
    display.on_shown = lambda: loop.is_closed() or loop.call_soon_threadsafe(fresh.set)
    app = web.Application(middlewares=[guard])
    app.add_routes([web.get("/", index), web.get("/frames", frames)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        while not stop.is_set():
            await asyncio.sleep(0.05)
    finally:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(say_goodbye, list(channels))), 1)
        await runner.cleanup()


def _is_own_host(header: str, host: str) -> bool:
    """Bound to all interfaces, it also goes by any address and by the machine's name."""
    name = (
        (header.rpartition(":")[0] if header.rpartition(":")[2].isdigit() else header)
        .strip("[]")
        .lower()
    )
    if name in ("localhost", "127.0.0.1", "::1", host.lower()):
        return True
    if host not in ("0.0.0.0", "::"):
        return False
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name) is not None
    return name in (socket.gethostname().lower(), f"{socket.gethostname().lower()}.local")
