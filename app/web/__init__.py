"""The dashboard: server-rendered pages, whose scripts act through /v1."""
