program: Mosquitto 2.0.11
fault: The password file is not mounted.
remedy: Create and mount /mosquitto/config/passwd.
exit_code: 13
expected:
- /mosquitto/config/passwd
source: null
service: mqtt
compose: |
  services:
    mqtt:
      image: eclipse-mosquitto:2.0.11
      volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf
files:
  mosquitto.conf: |
    listener 1883
    password_file /mosquitto/config/passwd
