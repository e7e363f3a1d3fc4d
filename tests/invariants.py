"""What must hold of any Run's event log, whatever happened to it."""

import itertools

from rowan_temporal.domain.boundaries import RUN_TRANSITIONS
from rowan_temporal.domain.calls import CALL_TRANSITIONS


def check_log(run_states, call_moves):
    """`run_states` in order, and `call_moves` as (call id, state), for a Run that has ended."""
    assert run_states[0] == "queued" and not RUN_TRANSITIONS[run_states[-1]]
    assert all(after in RUN_TRANSITIONS[before] for before, after in itertools.pairwise(run_states))
    calls = {}
    for call_id, state in call_moves:
        assert state in (CALL_TRANSITIONS[calls[call_id]] if call_id in calls else ["pending"])
        calls[call_id] = state
    assert not any(CALL_TRANSITIONS[state] for state in calls.values())
    return calls
