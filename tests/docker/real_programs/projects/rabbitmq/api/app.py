"""Lists the messages in a durable queue, and leaves them there. `/?TEXT` adds one."""

import json
import os

import pika

PERSISTENT = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)


def application(environ, start_response):
    with pika.BlockingConnection(pika.ConnectionParameters("queue")) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        count = channel.queue_declare("orders", durable=True).method.message_count
        if message := environ["QUERY_STRING"]:
            channel.basic_publish("", "orders", message, PERSISTENT)
            count += 1
        # They are not acknowledged, so they go back when the connection closes.
        messages = [channel.basic_get("orders")[2].decode() for _ in range(count)]
    start_response("200 OK", [])
    return [json.dumps({"version": os.environ["VERSION"], "messages": messages}).encode()]
