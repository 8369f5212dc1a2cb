"""What is masked in an address, and what is left alone."""

import random
import string

import pytest

from edgerun import InputError
from edgerun.errors import redact
from tests.cli.test_cli import network_camera

MASKED = {
    "rtsp://admin:p@ss word@cam:554/main": "rtsp://***@cam:554/main",
    "rtsp://admin:p@ss/word@cam/main?channel=1": "rtsp://***@cam/main?channel=1",
    "rtsp://admin:123 abc@[::1]:554/a": "rtsp://***@[::1]:554/a",
    "rtsp:/admin:x@cam/main": "rtsp:/***@cam/main",
    "http://cam/v.cgi?loginuse=me&loginpas=x": "http://cam/v.cgi?loginuse=***&loginpas=***",
    "https://cam/v?api_key=abc&fps=15": "https://cam/v?api_key=***&fps=15",
    "srt://cam:9000?passphrase=my words&mode=caller": "srt://cam:9000?passphrase=***&mode=caller",
    "rtsp://cam/a?password=p@ss": "rtsp://cam/a?password=***",
    "rtsp://me:x@cam/a?password=p@ss": "rtsp://***@cam/a?password=***",
    "rtsp://cam/user=me&password=x&stream=0.sdp": "rtsp://cam/user=***&password=***&stream=0.sdp",
    "http://cam/live?8f3a9c": "http://cam/live?***",
    "http://cam/a;jsessionid=8f3a9c": "http://cam/a;jsessionid=***",
    "http://cam/Front Door/v.cgi?loginpas=x": "http://cam/Front Door/v.cgi?loginpas=***",
    "rtsp://cam/a?channel=1 &pwd=x": "rtsp://cam/a?channel=1 &pwd=***",
    "rtmp://cam/live playpath=a token=8f3a": "rtmp://cam/live playpath=*** token=***",
    "rtmps://cam/live?fps=5 token=8f3a": "rtmps://cam/live?fps=5 token=***",
    "rtmp://cam/a flashVer=WIN 10,0 token=x": "rtmp://cam/a flashVer=WIN 10,0 token=***",
    "rtmp://cam pubPasswd=p@ss": "rtmp://cam pubPasswd=***",
    "rtsp://admin:1234%40cam:554/main": "rtsp://***/main",
    "rtsp://admin:secret\r\n@cam/main": "rtsp://***@cam/main",
    "rtsp://admin\n:secret\n@cam/main": "rtsp://***@cam/main",
    "rtsp://cam/a?user=me\n&pwd=secret": "rtsp://cam/a?user=***&pwd=***",
    "door_rtsp://admin:secret@cam/main": "door_rtsp://***@cam/main",
    "1rtsp://admin:secret@cam/main": "1rtsp://***@cam/main",
    "rtsp://admin:secret/main": "rtsp://***/main",
    "No rtsp://a:b c@one/x?k=v or http://d:e@two.": "No rtsp://***@one/x?k=*** or http://***@two.",
}


@pytest.mark.parametrize(("text", "expected"), MASKED.items())
def test_secrets_are_masked_once_and_for_all(text, expected):
    assert redact(text) == expected
    assert str(InputError(f"{expected} is gone; set a=b.")) == f"{expected} is gone; set a=b."


@pytest.mark.parametrize(
    "text",
    [
        "compass=north/a.jpg",
        "photos/me@work/token=3.jpg",
        "rtsp://cam:554/cam/realmonitor?channel=1&subtype=0",
        "Expected tcp://ADDRESS:PORT, as in tcp://cam:5555.",
        "See https://example.org/docs, and pass labels=names.txt.",
    ],
)
def test_other_text_is_left_alone(text):
    assert redact(text) == text


def test_no_part_of_a_random_password_is_left():
    chance = random.Random(0)
    for _ in range(5000):
        marks = chance.choices(string.punctuation + "  @@//", k=3)
        password = "".join(chance.choice(["QZ", "77"]) + mark for mark in marks) + "QZ"
        for tail in "cam/main", "cam:554/main?channel=1":
            address = f"rtsp://admin:{password}@{tail}"
            for text in redact(address), redact(f"Cannot open {address}."):
                assert "QZ" not in text, password
                assert "77" not in text, password


def test_an_address_without_its_scheme_is_not_echoed(shapes):
    for source in "admin:hunter2@cam/main", "cam/v.cgi?loginpas=hunter2":
        with pytest.raises(InputError, match="Begin it with rtsp") as raised:
            shapes.stream(source)
        assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("login", ["admin:hunter2\n", "admin\n:hunter2", "admin:hunter2\r\n2"])
def test_a_line_break_in_a_login_is_named_and_not_echoed(shapes, login):
    with pytest.raises(InputError, match="line break") as raised:
        shapes.stream(f"rtsp://{login}@192.0.2.7/main")
    assert "hunter2" not in str(raised.value)


def test_an_escape_in_a_path_stays_text(shapes):
    with pytest.raises(InputError, match=r"a\\x1b\[2J.mp4"):
        shapes.stream("a\x1b[2J.mp4")


def test_an_address_may_end_in_its_files_line_break(shapes):
    with network_camera(0) as address, shapes.stream(f"{address}\n") as stream:
        assert next(stream).task == "detect"
