"""The command during a provider's outage."""

from rowan_temporal.cli.following import PATIENCE
from rowan_temporal.testing import HttpError


def test_it_says_what_it_is_waiting_for_and_does_not_give_up(clustered, model):
    message = f"Rate limit reached. Try again in {PATIENCE + 1} seconds."
    model.add(HttpError(429, {"error": {"message": message}}), "hello")
    done = clustered("run", "go")
    assert done.stdout == "hello\n"
    assert "Waiting for the model" in done.stderr and message in done.stderr
