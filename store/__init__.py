"""Postgres, object storage and Redis."""
