"""Just enough of Telegram, on loopback, to take messages and to send a press."""

import itertools
import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TOKEN = "1:made-up-token"
PERSON, GROUP = 101, -1002000000001


class Telegram(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.ids = itertools.count(1)
        self.updates: queue.Queue[dict[str, Any]] = queue.Queue()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def press(self, data: str) -> None:
        number, person = next(self.ids), {"id": PERSON, "is_bot": False, "first_name": "Ana"}
        press = {"id": str(number), "from": person, "chat_instance": "1", "data": data}
        self.updates.put({"update_id": number, "callback_query": press})

    def answer(self, method: str, body: bytes) -> Any:
        if method == "getupdates":
            try:
                return [self.updates.get(timeout=json.loads(body).get("timeout", 0))]
            except queue.Empty:
                return []
        if method == "getme":
            rights = ["can_join_groups", "can_read_all_group_messages", "supports_inline_queries", "has_main_web_app"]
            return {"id": 1, "is_bot": True, "first_name": "Bot", "username": "a_bot"} | dict.fromkeys(rights, False)
        if method.startswith(("send", "edit")):
            chat = {"id": GROUP, "type": "supergroup", "title": "ops"}
            return {"message_id": next(self.ids), "date": int(time.time()), "chat": chat, "text": "."}
        return True

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A bot that stops leaves its poll unanswered."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Telegram

    def do_POST(self) -> None:
        if "chunked" in self.headers.get("Transfer-Encoding", ""):
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:size]
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = json.dumps({"ok": True, "result": self.server.answer(self.path.rsplit("/")[-1].lower(), body)}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(reply), reply))

    def log_message(self, format: str, *args: Any) -> None:
        pass
