#!/usr/bin/env python3
"""A worker stalls and loses its lease. The store then refuses its token.

Needs TENURE_SERVER (HOST:PORT), TENURE_API_TOKEN (role lease) and
TENURE_CA_FILE (from `tenure ca show`).
"""

import json
import os
import sqlite3
import ssl
import urllib.request
import uuid
from typing import Any


def ask(verb: str, **body: object) -> Any:
    server, secret = os.environ["TENURE_SERVER"], os.environ["TENURE_API_TOKEN"]
    request = urllib.request.Request(
        f"https://{server}/v1/policies/default/leases/ledger/{verb}",
        data=json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {secret}"},
    )
    trust = ssl.create_default_context(cafile=os.environ["TENURE_CA_FILE"])
    with urllib.request.urlopen(request, context=trust, timeout=40) as reply:
        return json.loads(reply.read() or "null")


def acquire(holder: str, ttl: str) -> int:
    grant = ask("acquire", id=uuid.uuid4().hex, holder=holder, ttl=ttl, wait="20s")
    return int(grant["token"])


def write(store: sqlite3.Connection, token: int, line: str) -> None:
    # The check and the write are one transaction.
    with store:
        fence = "UPDATE fence SET token = :token WHERE token <= :token"
        is_current = store.execute(fence, {"token": token}).rowcount == 1
        if is_current:
            store.execute("INSERT INTO ledger VALUES (?)", [line])
    print(f"{'stored' if is_current else 'refused'}: {line}")


def main() -> None:
    store = sqlite3.connect(":memory:")
    store.executescript(
        "CREATE TABLE ledger (line); CREATE TABLE fence AS SELECT 0 AS token;"
    )
    slow = acquire("slow worker", ttl="1s")
    write(store, slow, "the slow worker's first line")

    # The slow worker renews no more, so the next in line gets the lease.
    quick = acquire("quick worker", ttl="10s")
    write(store, quick, "the quick worker's line")

    write(store, slow, "the slow worker's late line")
    ask("release", token=quick)


if __name__ == "__main__":
    main()
