"""The `rowan` command. `app.py` declares it, and imports what a command needs only when that command runs."""


def main() -> None:
    from .app import app

    app(prog_name="rowan")
