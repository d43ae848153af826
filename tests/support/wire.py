"""HTTP/1.1 on a bare socket, for tests that must control every byte."""

import json
import socket


def post(path, body, headers=None):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}"]
    lines += [f"{name}: {value}" for name, value in (headers or {}).items()]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Wire:
    def __init__(self, server, tls=None):
        self.socket = socket.create_connection(("127.0.0.1", server.http_port), timeout=20)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self.send = self.socket.sendall
        self._file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()

    def reply(self):
        """The next reply's status, headers and body."""
        line = self._file.readline()
        if not line:
            raise ConnectionResetError("closed without a reply")
        headers = {}
        while header := self._file.readline().strip():
            name, _, value = header.decode().partition(":")
            headers[name.lower()] = value.strip()
        return int(line.split()[1]), headers, self._file.read(int(headers.get("content-length", 0)))

    def predictions(self):
        status, _, body = self.reply()
        assert status == 200, body
        return json.loads(body)["predictions"]

    def closed(self):
        """Waits for the server to end the connection, whatever it sends first."""
        try:
            self._file.read()
        except ConnectionResetError:
            pass
        except TimeoutError:
            return False
        return True
