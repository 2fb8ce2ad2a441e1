"""What the proxy can carry, and what happens if a replica cannot take what it would send."""

import urllib.request

from support.ports import free_port


def test_large_headers_pass_and_a_wrong_protocol_fails_the_deploy(project, proxy_image):
    port = free_port()

    def write(**proxy):
        command = ["python3", "-m", "http.server", "8000"]
        ports = [f"127.0.0.1:{port}:8000"]
        project.compose(api=project.service(command, ports=ports, ready="http", proxy=proxy))

    def status_with_a_large_cookie():
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/", None, {"Cookie": "a" * 50_000}
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=30) as answer:
            return answer.status

    write()
    project.deploy()
    assert status_with_a_large_cookie() == 200

    write(protocol="h2")
    assert "port 8000 does not speak HTTP/2 without TLS" in project.deploy(code=1).critical
    assert status_with_a_large_cookie() == 200
