#!/usr/bin/env python3
"""Relays loopback connections to another port, with a round trip of 50 ms. Prints its own port once it listens.

slow_link.py PORT
"""

import asyncio
import contextlib
import sys

ONE_WAY = 0.025


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(65536):
            await asyncio.sleep(ONE_WAY)
            writer.write(data)
    writer.close()


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(sys.argv[1]))
    await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))


async def main() -> None:
    server = await asyncio.start_server(relay, "127.0.0.1", 0, backlog=1000)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
