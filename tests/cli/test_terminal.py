import re
import threading

from rowan_temporal.testing import Call, Pause, Stream
from tests.cli.shell import run_id

COLOR = re.compile(rb"\x1b\[(?:\d+;)*[39][0-8](?:;\d+)*m")


def test_a_chat_streams_asks_cancels_and_is_resumed(clustered, model):
    rowan, shown = clustered, threading.Event()
    model.add(Stream("Hello ", Pause(shown), "there."), Call("bash", command="touch \u202eone"))
    model.add(Call("write", path="two", content="2\n"), Call("bash", command="touch three"), "Written.")
    model.add(Stream("Thinking at length", Pause(60)))
    chat = rowan.terminal("chat")
    chat.answer(">", "hi\r")
    chat.expect("Hello ")
    shown.set()
    chat.expect("completed")

    chat.answer(">", "write\ry\r")  # Typed before the question, so it approves nothing.
    chat.expect(r"touch \u202eone")
    chat.answer("[y]es", "y but not that\r")
    chat.expect("Answer y, or n")
    chat.answer("[y]es", "n too odd\r")
    chat.expect("+2")
    chat.answer("[y]es", "y\r")
    chat.expect("touch three")
    rowan("approve", rowan.json("runs")[0]["id"])
    chat.expect("settled from elsewhere")
    chat.expect("Written.")
    assert sorted(path.name for path in rowan.folder.iterdir()) == [".rowan", "three", "two"]
    assert "too odd" in model.requests[-1].results[0]

    chat.expect("completed")
    chat.answer(">", "more\r")
    chat.answer("Thinking at length", "\x03")
    chat.expect("cancelled")
    model.add(Call("bash", command="echo st$((1))ll going; sleep 60"))
    chat.answer(">", "wait\r")
    chat.answer("[y]es", "y\r")
    chat.answer("st1ll going", "\x03")
    chat.expect("✗ bash")
    chat.expect("Interrupted with Ctrl-C")
    chat.answer(">", "\x04")
    assert chat.wait() == 0 and COLOR.search(chat.output)

    model.add(Call("bash", command="touch four"))
    last = run_id(chat.output.decode().rpartition("rowan chat --resume")[2])
    again = rowan.terminal("run", "again", "--resume", last, NO_COLOR="1", ROWAN_MODEL="", ROWAN_BASE_URL="")
    again.answer("[y]es", "\x03")
    again.expect("cancelled")
    assert again.wait() == 130 and not COLOR.search(again.output)
    assert "Hello there." in model.requests[-1].text and not (rowan.folder / "four").exists()
