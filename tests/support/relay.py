"""A TCP relay in front of an RPC server, which counts what passes and can delay it."""

import contextlib
import queue
import socket
import threading
import time


class Relay:
    def __init__(self, server, delay_s=0.0):
        self.target = (server.host, server.port)
        self.delay_s = delay_s
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.bytes = 0
        # Each time that the server answers after the client has spoken.
        self.round_trips = 0
        self.has_asked = False

    def __enter__(self):
        threading.Thread(target=self.accept_all, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept_all(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                server = socket.create_connection(self.target)
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    in_flight = queue.SimpleQueue()
                    threading.Thread(target=self.take, args=(source, in_flight, source is client), daemon=True).start()
                    threading.Thread(target=self.deliver, args=(in_flight, sink), daemon=True).start()

    def take(self, source, in_flight, is_from_client):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                self.bytes += len(data)
                self.round_trips += self.has_asked and not is_from_client
                self.has_asked = is_from_client
                in_flight.put((time.monotonic() + self.delay_s, data))
        in_flight.put((0, b""))

    def deliver(self, in_flight, sink):
        with contextlib.suppress(OSError):
            while True:
                due, data = in_flight.get()
                if not data:
                    break
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
