"""The chaos run's model. It follows each Run's script, but first asks again for whatever it was left in doubt about."""

import json
import re

from rowan_temporal.testing import Call, Pause
from tests.durability.jobs import Director

NO_EFFECT = "The ledger does not have it."
"""What a person says of a call that they found to have failed."""
_DOUBT = re.compile(rf"Outcome unknown|Unknown effect|{NO_EFFECT}")
_TOOK_EFFECT = re.compile(r"checked tool call (\S+) \(\w+\), whose outcome was unknown\. It took effect")
_SHOWN_AS = re.compile(r"Tool call (\S+) has the id (\S+) above")


class InsistentDirector(Director):
    """It ignores every plea not to repeat a call. Only a person's word that the call took effect stops it."""

    def __call__(self, request):
        doubted = [] if request.system.startswith("You summarise") else _doubted_calls(request)
        reply = Call(doubted[0].name, doubted[0].args) if doubted else super().__call__(request)
        return [Pause(0.1), *(reply if isinstance(reply, list) else [reply])]


def _doubted_calls(request):
    """Those that it has not yet made again. For a sub-agent's doubt, that is the call that gave it its task."""
    results = {message.call_id: message.text for message in request.messages if message.role == "tool"}
    calls = [call for message in request.messages for call in message.calls]
    latest = {(call.name, json.dumps(call.args, sort_keys=True)): call for call in calls}
    shown_as = dict(_SHOWN_AS.findall(request.text))
    took_effect = [shown_as.get(id) for id in _TOOK_EFFECT.findall(request.text)]
    return [call for call in latest.values() if _DOUBT.search(results[call.id]) and call.id not in took_effect]
