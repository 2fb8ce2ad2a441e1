program: Python 3.11.7
fault: POLL_INTERVAL is used as a string, which kills the polling task.
remedy: Convert POLL_INTERVAL with float().
exit_code: null
expected:
- - TypeError
  - not supported between
- '''str'''
source: main.py:8
service: poller
compose: |
  services:
    poller:
      image: acme/poller:dev
      command: python main.py
      environment:
        POLL_INTERVAL: '10'
