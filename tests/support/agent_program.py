"""The program that test containers run. It executes its arguments as steps, and then idles.

print=TEXT         print a line, without flushing it
sleep=SECONDS
gate=NAME          wait until the test calls project.open_gate(NAME)
touch=PATH         create a file
move=FROM:TO       move the files of one folder to another
import=MODULE      import a module, which need not exist
raise=MESSAGE      raise RuntimeError
exit=CODE
eat=MEGABYTES      fill memory
http=[HOST:]PORT   answer GET with {"ok": true, "host": ..., "version": $VERSION}; /404 gives 404
tcp=PORT           accept connections and send nothing
listen=PORT        listen, and accept nothing until a later step tcp=PORT
fetch=URL          get a URL once, and crash if that fails
kit                enter readyup_agent.reporting() for the remaining steps
ready, fail=REASON report the status through the agent kit
on-term=TEXT       from here on, print a line at SIGTERM before exiting
"""

import contextlib
import importlib
import os
import signal
import socket
import sys
import threading
import time


class Agent:
    """Executes the steps. The step `NAME` is the method `do_NAME`."""

    def __init__(self, stack):
        self.stack = stack
        self.keep_alive = []
        self.listeners = {}

    def do_print(self, text):
        print(text)

    def do_sleep(self, seconds):
        time.sleep(float(seconds))

    def do_gate(self, name):
        while not os.path.exists(f"/agent/{name}.open"):
            time.sleep(0.05)

    def do_touch(self, path):
        open(path, "w").close()

    def do_move(self, folders):
        import shutil

        source, target = folders.split(":")
        for name in set(os.listdir(source)) - {"lost+found"}:
            shutil.move(os.path.join(source, name), target)

    def do_import(self, module):
        importlib.import_module(module)

    def do_raise(self, message):
        raise RuntimeError(message)

    def do_exit(self, code):
        sys.exit(int(code))

    def do_eat(self, megabytes):
        import mmap

        # Allocate in one system call. With a loop, the kernel would swap the program's own code out
        # and in for minutes before it killed the process.
        flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
        self.keep_alive.append(mmap.mmap(-1, int(megabytes) << 20, flags))

    def do_http(self, address):
        host, _, port = address.rpartition(":")
        listener = socket.create_server((host or "0.0.0.0", int(port)))
        threading.Thread(target=serve_http, args=[listener, _facts()], daemon=True).start()

    def do_listen(self, port):
        if port not in self.listeners:
            self.listeners[port] = socket.create_server(("0.0.0.0", int(port)), backlog=4096)

    def do_tcp(self, port):
        self.do_listen(port)
        threading.Thread(target=accept_silently, args=[self.listeners[port]], daemon=True).start()

    def do_fetch(self, url):
        from urllib.request import urlopen

        print("fetched", urlopen(url, timeout=10).read().decode())

    def do_kit(self, _):
        from readyup_agent import reporting

        self.status = self.stack.enter_context(reporting())

    def do_ready(self, _):
        self.status.ready()

    def do_fail(self, reason):
        self.status.fail(reason)

    def do_on_term(self, text):
        signal.signal(signal.SIGTERM, lambda *_: (print(text), sys.exit(0)))


def accept_silently(listener):
    """Accept connections until the listener is shut down, and close each when its client does."""

    def drain(connection):
        while connection.recv(4096):
            pass

    _serve(listener, drain)


def serve_http(listener, body):
    """Answer every GET with `body`. Importing http.server would double the start-up time."""

    def answer(connection):
        with connection.makefile("rb") as request:
            words = request.readline().split()
            if len(words) != 3:
                return
            while request.readline().strip():
                pass
        method, path, _ = words
        status = 501 if method != b"GET" else int(path[1:]) if path[1:].isdigit() else 200
        head = f"HTTP/1.0 {status} \r\nContent-Type: application/json\r\n"
        connection.sendall(f"{head}Content-Length: {len(body.encode())}\r\n\r\n{body}".encode())

    _serve(listener, answer)


def _serve(listener, handle):
    def handle_and_close(connection):
        with contextlib.suppress(OSError), connection:
            handle(connection)

    with contextlib.suppress(OSError):
        while True:
            connection, _ = listener.accept()
            threading.Thread(target=handle_and_close, args=[connection], daemon=True).start()


def _facts():
    import json

    return json.dumps({"ok": True, "host": socket.gethostname(), "version": os.getenv("VERSION")})


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with contextlib.ExitStack() as stack:
        agent = Agent(stack)
        for step in sys.argv[1:]:
            name, _, value = step.partition("=")
            getattr(agent, "do_" + name.replace("-", "_"))(value)
        time.sleep(3600)
