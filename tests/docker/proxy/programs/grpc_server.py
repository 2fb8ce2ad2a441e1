"""A gRPC server made with grpcio. Its messages are plain bytes, and SIGTERM ends it at once."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

VERSION = os.environ["VERSION"].encode()


def version(request, context):
    time.sleep(0.05)
    return VERSION


def echo(requests, context):
    for request in requests:
        yield VERSION + b" " + request


def refuse(request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


methods = {
    "Version": grpc.unary_unary_rpc_method_handler(version),
    "Echo": grpc.stream_stream_rpc_method_handler(echo),
    "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
}
server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("Test", methods)])
server.add_insecure_port("0.0.0.0:8000")
server.start()
server.wait_for_termination()
