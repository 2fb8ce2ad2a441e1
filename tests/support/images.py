"""Tiny images that are built without Docker, and a registry that serves them on loopback."""

import gzip
import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.standins import PYTHON_IMAGE

_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
_CONFIG = "application/vnd.docker.container.image.v1+json"
_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"


def busybox(engine):
    """Return the stand-in image's static busybox, which is all that an image needs for a shell."""
    container = engine.containers.create(PYTHON_IMAGE)
    try:
        archive = b"".join(container.get_archive("/bin/busybox")[0])
    finally:
        container.remove()
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return tar.extractfile("busybox").read()


class Image:
    """An image with one layer. `files` maps the path of each executable to its bytes."""

    def __init__(self, files, architecture, command):
        self.layer = _tar(files)
        config = {
            "architecture": architecture,
            "os": "linux",
            "config": {"Cmd": command},
            "rootfs": {"type": "layers", "diff_ids": [_digest(self.layer)]},
        }
        self.config = json.dumps(config).encode()

    def load(self, engine, tag):
        manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
        files = {"config.json": self.config, "layer.tar": self.layer}
        engine.images.load(_tar(files | {"manifest.json": json.dumps(manifest).encode()}))


class Registry(ThreadingHTTPServer):
    """A registry on loopback that supports only pulls."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.documents = {}
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def publish(self, name, image, *, damaged=False):
        """Serve `name:latest` and return its reference. With `damaged`, its layer is corrupt."""
        layer = gzip.compress(image.layer, compresslevel=1)
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": _descriptor(_CONFIG, image.config),
            "layers": [_descriptor(_LAYER, layer)],
        }
        document = json.dumps(manifest).encode()
        self.documents |= {
            "/v2/": b"{}",
            f"/v2/{name}/manifests/latest": document,
            f"/v2/{name}/manifests/{_digest(document)}": document,
            f"/v2/{name}/blobs/{_digest(image.config)}": image.config,
            f"/v2/{name}/blobs/{_digest(layer)}": layer[::-1] if damaged else layer,
        }
        return f"{self.address}/{name}:latest"

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    """Serves the registry's manifests and blobs."""

    def handle(self):
        # The engine tries TLS first. Its handshake has no line end, so reading it as an HTTP
        # request would block.
        if self.rfile.peek(1)[:1].isalpha():
            super().handle()
        else:
            # Only this answer makes containerd try again without TLS.
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    def do_HEAD(self):
        self.server.requests.append(self.path)
        missing = b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
        body = self.server.documents.get(self.path, missing)
        self.send_response(404 if body is missing else 200)
        self.send_header("Content-Type", "application/json" if body is missing else _MANIFEST)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", _digest(body))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def _descriptor(media_type, data):
    return {"mediaType": media_type, "size": len(data), "digest": _digest(data)}


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            tar.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()
