"""The `rowan` command. `app.py` declares it, and imports what a command needs only when that command runs."""

import gc


def main() -> None:
    gc.set_threshold(50_000)  # Imports make little garbage, and looking for it costs a tenth of start-up.

    from .app import app

    app(prog_name="rowan")
