"""Reading from a person, while the worker in this process goes on."""

import asyncio
import sys
import termios


class _Interrupt(Exception):
    """In place of KeyboardInterrupt, which would stop the event loop."""


def is_attended() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


class Keyboard:
    """A line editor with its own history."""

    def __init__(self) -> None:
        from prompt_toolkit import PromptSession
        from prompt_toolkit.output import create_output

        self._session = PromptSession[str](output=create_output(sys.stderr), interrupt_exception=_Interrupt)

    def forget_typeahead(self) -> None:
        """What was typed before a question was shown must not answer it."""
        from prompt_toolkit.input.typeahead import clear_typeahead

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        clear_typeahead(self._session.input)

    async def read(self, prompt: str) -> str | None:
        """`None` on Ctrl-D. Ctrl-C cancels, as it does everywhere else."""
        try:
            return await self._session.prompt_async(prompt, handle_sigint=False, set_exception_handler=False)
        except EOFError:
            return None
        except _Interrupt:
            raise asyncio.CancelledError from None
