"""A relay between two loopback ports, which can count, delay and break what passes."""

import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

# In place of a reply: pass the request on, and then hang up.
LOSE_THE_REPLY = b"lose the reply"
HANG_UP = b""


@dataclass
class Relay:
    port: int
    # Sees each piece that a client sends. What it returns, if anything, is the last that the client gets.
    intercept: Callable[[bytes], bytes | None] = lambda _: None
    # The method and the path of each HTTP request.
    requests: list[tuple[str, str]] = field(default_factory=list)
    clients: set[socket.socket] = field(default_factory=set)

    def hang_up_on_all(self) -> None:
        for client in list(self.clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


def request_in(piece: bytes) -> tuple[str, str] | None:
    found = re.match(rb"(GET|PUT|POST|HEAD|DELETE) (\S+) HTTP/1", piece)
    return (found[1].decode(), found[2].decode()) if found else None


def pass_replies(server: socket.socket, client: socket.socket, is_muted: threading.Event) -> None:
    with suppress(OSError):
        while (piece := server.recv(1 << 20)) and not is_muted.is_set():
            client.sendall(piece)
        client.shutdown(socket.SHUT_RDWR)


def serve(relay: Relay, client: socket.socket, target: int) -> None:
    relay.clients.add(client)
    is_muted = threading.Event()
    with suppress(OSError), client, socket.create_connection(("127.0.0.1", target)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=pass_replies, args=(server, client, is_muted), daemon=True).start()
        while piece := client.recv(1 << 20):
            relay.requests.extend(filter(None, [request_in(piece)]))
            reply = relay.intercept(piece)
            if reply == LOSE_THE_REPLY:
                is_muted.set()
            elif reply is not None:
                client.sendall(reply)
                break
            server.sendall(piece)
        server.shutdown(socket.SHUT_RDWR)
    relay.clients.discard(client)


@contextmanager
def relaying(target: int) -> Iterator[Relay]:
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        relay = Relay(listener.getsockname()[1])

        def accept() -> None:
            with suppress(OSError):
                while True:
                    threading.Thread(target=serve, args=(relay, listener.accept()[0], target), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        try:
            yield relay
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            relay.hang_up_on_all()
