"""Linear models, and the certifier that proves or breaks them row by row."""
