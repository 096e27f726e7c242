"""Running many cases: choosing them, and the workers that survive a crash."""
