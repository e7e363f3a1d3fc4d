"""A Run's input is its own script, so the model needs no memory and any call to it can be repeated.

`job a: pay look+look put!` calls `pay`, then `look` twice at once, then `put`, which is held until it is released.
`think!` holds the model's stream. Each call names its logical effect, such as `a/1.0`. With `code` in place of `job`,
a code phase follows the script. `pay@a/1.0` asks for that effect again.
"""

import re
import threading

from rowan_temporal.testing import Call, Pause, Stream

_SCRIPT = re.compile(r"\b(job|code) (\S+): ((?:[\w+! ]|@[\w/.-]+)*)")
_EFFECT = re.compile(r"[\w-]+(?:/\d+\.\d+)+")
SUB_AGENTS = {"helper": "pay look", "cashier": "pay refund", "broker": "book wire"}


def steps_of(text):
    """The last script in the text: its kind, its name, and for each step the calls' tools and arguments."""
    kind, job, script = _SCRIPT.findall(text)[-1]
    steps = [
        [_call(word, f"{job}/{n}.{m}") for m, word in enumerate(step.split("+"))]
        for n, step in enumerate(script.split())
    ]
    return kind, job, steps


def _call(word, own_effect):
    name, _, earlier_effect = word.partition("@")
    return name.rstrip("!"), {"effect": earlier_effect or own_effect, "hold": "!" in name}


def task_for(sub_agent, effect):
    return f"job {effect}: {SUB_AGENTS[sub_agent]}"


class Director:
    """The `respond` of a ScriptedModel. It reads from the conversation alone how far the script has come."""

    def __init__(self):
        self.thinking = []
        """A job's name for each time that it reached `think`."""
        self.go_on = threading.Event()

    def __call__(self, request):
        if request.system.startswith("You summarise"):
            return " ".join(["So far:", *_EFFECT.findall(request.last)[-6:]])
        said = "\n".join(message.text for message in request.messages if message.role == "user")
        kind, job, steps = steps_of(said)
        calls = [call.args for message in request.messages for call in message.calls]
        done = max(map(int, re.findall(rf"\b{re.escape(job)}/(\d+)\.", f"{said} {calls}")), default=-1) + 1
        if kind == "code" or done == len(steps):
            return f"done {job}"
        if steps[done][0][0] == "think":
            self.thinking.append(job)
            return Stream("done ", Pause(self.go_on), job)
        return [
            Call(name, task=task_for(name, args["effect"])) if name in SUB_AGENTS else Call(name, args)
            for name, args in steps[done]
        ]
