"""Which logs reach the terminal."""

import logging
import os

from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

from .terminal import say


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record), "yellow" if record.levelno >= logging.WARNING else "")


def configure(*, service: bool) -> None:
    """A short command shows only the runtime's warnings: the SDK warns of every retry, which is routine here."""
    debug = bool(os.environ.get("ROWAN_DEBUG"))
    verbose = service or debug
    layout = "%(asctime)s %(levelname)s %(message)s" if verbose else "%(message)s"
    logging.basicConfig(handlers=[_Handler()], format=layout, level=logging.WARNING)
    logging.getLogger("rowan_temporal").setLevel("DEBUG" if debug else "INFO" if service else "WARNING")
    sdk = logging.getLogger("temporalio")
    sdk.setLevel("WARNING" if debug else "ERROR" if service else "CRITICAL")
    core = LoggingConfig(filter=LoggingConfig.default.filter, forwarding=LogForwardingConfig(logger=sdk))
    Runtime.set_default(
        Runtime(telemetry=TelemetryConfig(logging=core if verbose else None)), error_if_already_set=False
    )
