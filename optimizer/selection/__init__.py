"""Times the candidates, chooses among them, and delivers the winners."""
