"""One module for each command or group. `cli/app.py` lists them, and imports only one."""
