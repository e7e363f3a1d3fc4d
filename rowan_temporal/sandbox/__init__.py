"""Where the core tools act.

`Environment` is all that the tools use. Behind it, `policy` says once what may be read and changed, as `Rules`.
The file tools look a path up in those rules, and `mounts` turns the same rules into bubblewrap's arguments.
A mount can protect only what exists, so `guard` looks after the rest.
"""

from .bubblewrap import HOW_TO_DO_WITHOUT, is_turned_off, sandbox_problem
from .environment import Command, Environment
from .guard import clean_up_after_killed_workers
from .rules import Grant
from .scratch import Scratch

__all__ = [
    "HOW_TO_DO_WITHOUT",
    "Command",
    "Environment",
    "Grant",
    "Scratch",
    "clean_up_after_killed_workers",
    "is_turned_off",
    "sandbox_problem",
]
