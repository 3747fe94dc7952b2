from tests.backends import backends, shared_backends

__all__ = ["backends", "shared_backends"]
