#!/bin/sh
set -eu
# The password is hashed in place, so that it is never on a command line.
umask 077
rm -f /mosquitto/data/passwords
printf 'streamguard:%s\n' "$(cat /run/secrets/mqtt_password)" > /mosquitto/data/passwords
mosquitto_passwd -U /mosquitto/data/passwords
chown -R mosquitto /mosquitto/data
exec mosquitto -c /mosquitto/config/mosquitto.conf
