"""A policy's files and database. Traces and layouts are opaque bytes here."""
