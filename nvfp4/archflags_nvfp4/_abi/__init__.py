"""The C library, declared once: a module for each header. Nothing here imports torch."""
