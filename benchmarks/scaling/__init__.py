"""How a model would scale to many cores, computed from times recorded on one."""
