"""Training methods. They see a set only through its oracle."""
