"""Makes steady gRPC calls on one channel until the gate `grpc`, beside one open stream.

It prints each version when it first sees it. Any failed call ends it with a traceback.
"""

import os
import queue
import sys

import grpc

# With no retry policy, gRPC repeats only a call that no server has seen. It needs that, because it
# cancels the calls that it has not yet sent when a reload's GOAWAY arrives.
options = [("grpc.enable_http_proxy", 0)]
with grpc.insecure_channel(f"127.0.0.1:{sys.argv[1]}", options) as channel:
    try:
        channel.unary_unary("/Test/Refuse")(b"", timeout=60)
    except grpc.RpcError as error:
        print("refused", error.code().name, error.details())

    outgoing = queue.SimpleQueue()
    replies = channel.stream_stream("/Test/Echo")(iter(outgoing.get, None))
    outgoing.put(b"first")
    print("stream", next(replies).decode())

    seen = set()
    while not os.path.exists("/agent/grpc.open"):
        version = channel.unary_unary("/Test/Version")(b"", timeout=60).decode()
        if version not in seen:
            seen.add(version)
            print("version", version)

    outgoing.put(b"last")
    outgoing.put(None)
    print("stream", *(reply.decode() for reply in replies), replies.code().name)
