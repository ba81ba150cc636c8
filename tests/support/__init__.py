"""Servers, databases and oracles that the tests share."""
