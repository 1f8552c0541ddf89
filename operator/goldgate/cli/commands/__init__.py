"""One module per command or group, each with a Typer `app`.

Commands import what they need when they run, which keeps `--help` quick.
"""
