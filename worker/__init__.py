"""Runs jobs: the Celery task, the supervisor of its child process, and the chores beside it."""
