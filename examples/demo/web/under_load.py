"""Runs a command while clients send requests to the service, and counts their answers.

Usage: python3 under_load.py readyup deploy
"""

import http.client
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

CLIENTS = 8
PORT = int(os.environ.get("PORT", 8080))


def request():
    """Return the answer, or None if the request failed. It is never repeated."""
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=10)) as connection:
            connection.request("GET", "/")
            response = connection.getresponse()
            if response.status == 200:
                return response.read().decode()
    except (OSError, http.client.HTTPException):
        pass
    time.sleep(0.05)
    return None


def client(done):
    answers = Counter()
    while not done.is_set():
        answers[request()] += 1
    # One more, which shows what serves now that the command has ended.
    answers[request()] += 1
    return answers


def main():
    done = threading.Event()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, done) for _ in range(CLIENTS)]
        try:
            code = subprocess.call(sys.argv[1:])
        finally:
            done.set()
    answers = sum((it.result() for it in clients), Counter())
    total, failed = answers.total(), answers.pop(None, 0)
    parts = [f"{number} answered by {answer}" for answer, number in sorted(answers.items())]
    print(f"{total} requests: {', '.join([*parts, f'{failed} failed'])}")
    return code or (1 if failed else 0)


if __name__ == "__main__":
    sys.exit(main())
