program: RabbitMQ 4.2.5
fault: default_user is misspelt as default_usr in rabbitmq.conf.
remedy: Write default_user.
exit_code: 1
expected:
- default_usr
source: null
service: rabbitmq
compose: |
  services:
    rabbitmq:
      image: rabbitmq:4
      volumes:
      - ./rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf
files:
  rabbitmq.conf: |
    listeners.tcp.default = 5672
    default_usr = app
