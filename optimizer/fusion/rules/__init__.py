"""The rewrite rules, one family a file. Each file opens with its algebra."""
