program: pika 1.5.2 (Python 3.11.7)
fault: AMQP_URL names rabbit but the service is rabbitmq.
remedy: Use rabbitmq as the host.
exit_code: 1
expected:
- not known
source: main.py:5
service: consumer
compose: |
  services:
    consumer:
      image: acme/consumer:dev
      command: python main.py
      environment:
        AMQP_URL: amqp://guest:guest@rabbit:5672/
      depends_on:
      - rabbitmq
    rabbitmq:
      image: rabbitmq:4
