"""Ticks over MQTT, and retrain triggers."""
