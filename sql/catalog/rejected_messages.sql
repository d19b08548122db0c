-- MQTT messages that could not be read, each with its reason and its first 64 KiB.
CREATE VIEW rejected_messages AS SELECT * EXCLUDE (snapshot) FROM $stored_rejected;
