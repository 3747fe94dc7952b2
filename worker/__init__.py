"""Runs jobs: the Celery task, the supervisor of its child process, and periodic tasks."""
