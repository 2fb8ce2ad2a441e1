program: bash 5.2.15
fault: entrypoint.sh has Windows line endings.
remedy: Convert entrypoint.sh to LF.
exit_code: 2
expected:
- entrypoint.sh
- - \r
  - unexpected end of file
source: null
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: bash entrypoint.sh
