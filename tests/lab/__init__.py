"""Real Debian hosts to break, and the drills that score host-health on them. `run.py` holds the drills."""
