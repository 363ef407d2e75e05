"""Running an app inside a test."""
