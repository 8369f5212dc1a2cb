"""`--frigate`, against a client that behaves as Frigate's `zmq` detector does."""

import json
import random
import socket
import stat
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
import zmq

from edgerun import InputError, Model
from edgerun.serve import frigate
from edgerun.serve.frigate import FrigateDetector, bind_address
from tests.serve.rigs import HEIGHT, RADIUS, WIDTH, ball, free_port, served, until
from tests.support.numbered import frame, running

FRAME_MS, MODEL_MS = 200, 30_000


class Frigate:
    """After a time-out it opens a new socket, and asks for the model again."""

    def __init__(self, endpoint):
        self._endpoint, self._context, self._socket = endpoint, zmq.Context(), None
        self.timeouts = 0
        self._connect()

    def _connect(self):
        if self._socket:
            self._socket.close(linger=0)
        self._socket = self._context.socket(zmq.REQ)
        self._socket.connect(self._endpoint)
        reply = self.ask({"model_request": True, "model_name": "yolo.onnx"})
        assert json.loads(reply) == {"model_available": True, "model_loaded": True}

    def ask(self, header, *parts, ms=MODEL_MS):
        first = header if isinstance(header, bytes) else json.dumps(header).encode()
        self._socket.send_multipart([first, *parts])
        if not self._socket.poll(ms):
            self.timeouts += 1
            return self._connect()
        (reply,) = self._socket.recv_multipart()
        return reply

    def try_once(self, tensor):
        header = {"shape": tensor.shape, "dtype": tensor.dtype.name, "model_type": "yolo-generic"}
        reply = self.ask(header, tensor.tobytes(), ms=FRAME_MS)
        return reply and [np.frombuffer(reply, np.float32).reshape(20, 6)]

    def detect(self, tensor):
        """A busy test machine may miss the time limit, as a busy board may."""
        return until(lambda: self.try_once(tensor))[0]

    def close(self):
        self._context.destroy(linger=0)


@pytest.fixture
def ipc():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path has to be short
        yield f"ipc://{folder}/detector"


def test_rows_are_class_score_and_fractions_y_first(shapes, caplog):
    endpoint, rgb = f"tcp://127.0.0.1:{free_port()}", ball(100, 200)[None, ..., ::-1]
    with served(shapes, frigate=endpoint) as server, closing(Frigate(endpoint)) as client:
        for tensor in rgb, rgb.transpose(0, 3, 1, 2):
            rows = client.detect(tensor)
            assert (rows[0, 0], rows[0, 1] > 0.5, rows[1:].any()) == (0, True, False)  # red
            box = np.array([200, 100] * 2) + RADIUS * np.array([-1, -1, 1, 1])
            assert rows[0, 2:] * (HEIGHT, WIDTH, HEIGHT, WIDTH) == pytest.approx(box, abs=4)
        assert server.metrics()["edgerun_frigate_frames_total", "answered"] >= 2
        assert server.get("/labels").body.startswith(b"0  red circle\n1  blue circle\n")
    assert "no login" not in caplog.text


def test_only_the_best_twenty_are_sent(ipc, scene):
    with (
        Model("shapes", conf=0.0001, iou=1.0) as model,
        FrigateDetector(model, ipc),
        closing(Frigate(ipc)) as client,
    ):
        scores = model.predict(scene.image).scores
        assert len(scores) > 20
        rows = client.detect(scene.image[None, ..., ::-1])
    assert rows[:, 1].tolist() == sorted(scores.tolist(), reverse=True)[:20]


def test_after_a_time_out_no_answer_belongs_to_an_older_frame(tmp_path, ipc):
    delays = [0.3]
    slow_once = {"service_time": lambda: delays.pop() if delays else 0.0}
    with (
        running(tmp_path, "hailo", **slow_once) as (model, _),
        FrigateDetector(model, ipc),
        closing(Frigate(ipc)) as client,
    ):
        assert client.try_once(frame(1)[None, ..., ::-1]) is None
        for number in range(2, 30):
            assert client.detect(frame(number)[None, ..., ::-1])[0, 0] == number


def test_an_upload_is_declined_and_a_bad_frame_explained(shapes, ipc, caplog, monkeypatch):
    monkeypatch.setattr(frigate, "_REMINDER_SECONDS", 0)
    good = {"shape": [1, 2, 2, 3], "dtype": "uint8"}
    with FrigateDetector(shapes, ipc), closing(Frigate(ipc)) as client:
        reply = client.ask({"model_data": True, "model_name": "a.onnx"}, b"weights")
        assert json.loads(reply) == {"model_saved": False, "model_loaded": False}
        for header, parts, cause in [
            (good | {"dtype": "float32"}, [bytes(48)], "input_dtype to int"),
            (good | {"shape": [2, 2, 1, 3]}, [bytes(12)], "input_tensor to nhwc"),
            (good | {"shape": [1, -2, -2, 3]}, [bytes(12)], "input_tensor to nhwc"),
            (good, [bytes(11)], "12 bytes"),
            (good, [], "12 bytes"),
            (b"[1]", [], "Expected `object`"),
            (b"", [], "truncated"),
        ]:
            caplog.clear()
            assert client.ask(header, *parts) == bytes(480)
            assert cause in caplog.text
        assert client.detect(ball(99)[None, ..., ::-1])[0, 1] > 0.5


def test_another_user_may_open_the_socket_also_after_a_restart(shapes, ipc):
    for _ in range(2):
        with FrigateDetector(shapes, ipc), closing(Frigate(ipc)):
            assert stat.S_IMODE(Path(ipc[6:]).stat().st_mode) == 0o666


def test_an_address_beyond_loopback_gets_a_warning(shapes, caplog, monkeypatch):
    monkeypatch.setattr(frigate, "_listen", lambda _: socket.create_server(("127.0.0.1", 0)))
    for host, is_open in ("*", True), ("0.0.0.0", True), ("localhost", False), ("[::1]", False):
        caplog.clear()
        with FrigateDetector(shapes, f"tcp://{host}:5555"):
            assert ("no login" in caplog.text) == is_open


def test_bad_bytes_end_only_their_own_connection(shapes, ipc):
    rng = random.Random(0)
    with FrigateDetector(shapes, ipc), closing(Frigate(ipc)) as client:
        for _ in range(200):
            with socket.socket(socket.AF_UNIX) as link, suppress(ConnectionError):
                link.settimeout(30)
                link.connect(ipc[6:])
                greeting, frames = link.recv(64), b""
                for _ in range(rng.randrange(12)):
                    body = rng.choice([b"", b"", b"{}", b'{"shape": [1]}', rng.randbytes(9)])
                    frames += bytes([rng.choice([0, 1, 1, 1, 2, 4, 255]), len(body)]) + body
                link.sendall(rng.choice([greeting] * 8 + [greeting[:9], bytes(64)]) + frames)
                link.shutdown(socket.SHUT_WR)
                while link.recv(4096):
                    pass
        assert client.detect(ball(99)[None, ..., ::-1])[0, 1] > 0.5


def test_an_endpoint_that_cannot_be_had_is_refused(shapes, ipc):
    for endpoint in "localhost:5555", "tcp://localhost", "tcp://*:x", "ipc://", "http://a:1":
        with pytest.raises(InputError, match="takes ipc://PATH"):
            bind_address(endpoint)
    with pytest.raises(InputError, match="No such file"):
        FrigateDetector(shapes, f"{ipc}/deeper")
    with FrigateDetector(shapes, ipc), pytest.raises(InputError, match="Another program"):
        FrigateDetector(shapes, ipc)
    Path(f"{ipc[6:]}.txt").write_text("mine")
    with pytest.raises(InputError, match="would replace"):
        bind_address(f"{ipc}.txt")
    with (
        Model("shapes", config={"task": "tensors"}) as model,
        pytest.raises(InputError, match="Frigate needs boxes"),
        served(model, frigate=ipc),
    ):
        pass
