"""German, French, Spanish, Italian and Russian readings."""
