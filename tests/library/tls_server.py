"""TLS on loopback. For a connection to ADDRESS that asks for NAME, it sends the file sites/NAME@ADDRESS, or else sites/NAME.

With no name, NAME is `default`. Every file is read anew, and sent as it is. Usage: tls_server.py PORT ADDRESS...
"""

import contextlib
import socket
import ssl
import sys
import threading
from pathlib import Path


def site(name: str | None, address: str) -> ssl.SSLContext:
    file = Path(f"sites/{name or 'default'}@{address}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file if file.exists() else f"sites/{name or 'default'}", "leaf.key")
    return context


def serve(server: socket.socket) -> None:
    address = server.getsockname()[0]
    context = site(None, address)
    context.sni_callback = lambda link, name, _: setattr(link, "context", site(name, address))
    while True:
        with contextlib.suppress(OSError):
            context.wrap_socket(server.accept()[0], server_side=True).close()


for each in sys.argv[2:]:
    family = socket.AF_INET6 if ":" in each else socket.AF_INET
    threading.Thread(target=serve, args=[socket.create_server((each, int(sys.argv[1])), family=family)]).start()
