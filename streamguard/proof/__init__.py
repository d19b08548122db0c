"""Certificates, and the checks that test them."""
