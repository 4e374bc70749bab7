"""Ask what a GPU supports, and skip code that it cannot run."""
