"""What once took the server down. It has its own process here, so that its memory can be read."""

import io
import re
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import PIL.Image
import pytest

from edgerun import Model
from edgerun.serve import serve, uploads, zmtp
from tests.serve.rigs import TOKEN, Client, ball, encoded, free_port, until
from tests.serve.test_frigate import Frigate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MOST_MEGABYTES = 600
# A lossless WebP of 8900x8900 pixels, all of one colour.
HUGE = b"RIFF\x1e\0\0\0WEBPVP8L\x11\0\0\0\x2f" + (8899 | 8899 << 14).to_bytes(4, "little")
HUGE += bytes.fromhex("0750c00216b0ff8188e87f0000")


def serve_until_signalled(folder, port):
    """The device hangs for as long as the folder holds a file named `hang`."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))  # as under systemd
    predict = Model.predict

    def predict_later(*args, **options):
        while Path(folder, "hang").exists():
            time.sleep(0.02)
        return predict(*args, **options)

    Model.predict = predict_later
    with Model("shapes", device_options={"threads": 1}) as model:
        # On the main thread, as in the command. glibc trims no other thread's heap in full.
        serve(model, port=int(port), state=folder, frigate=f"ipc://{folder}/detector")


@pytest.fixture(scope="module")
def process():
    command, port = [sys.executable, "-m", __name__], free_port()
    with (
        tempfile.TemporaryDirectory() as folder,  # a socket's path has to be short
        subprocess.Popen([*command, folder, str(port)], cwd=Path(__file__).parents[2]) as process,
    ):
        process.folder, process.port = Path(folder), port
        try:
            until(Client(port).is_listening, 90)
            yield process
        finally:
            process.terminate()


@contextmanager
def healthy(client):
    """Asks for /healthz from the block's start to its end."""
    is_over = threading.Event()

    def ask():
        statuses = {client.get("/healthz").status}
        while not is_over.wait(0.03):
            statuses.add(client.get("/healthz").status)
        return statuses | {client.get("/healthz").status}

    with ThreadPoolExecutor(1) as pool:
        statuses = pool.submit(ask)
        try:
            yield
        finally:
            is_over.set()
    assert statuses.result() == {200}


@pytest.fixture
def server(process):
    """It has to stay healthy and small, and to work afterwards. `pytest -s` shows the peak."""
    client = Client(process.port)
    with healthy(client):
        yield client
        assert client.post("/predict", encoded(ball(99))).json["detections"]
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
    print(f"The peak so far is {peak:.0f} MB.")
    assert peak < MOST_MEGABYTES


@pytest.mark.parametrize("start", [b"", b"GET / HTTP/1.1\r\nHost: loc"], ids=["silent", "stalled"])
def test_1040_idle_connections_keep_nobody_out_and_end_no_stream(server, process, start):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        watcher = stack.enter_context(closing(server.connect()))
        watcher.request("GET", "/stream")
        stack.enter_context(watcher.getresponse())
        for _ in range(1040):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
            link.sendall(start)
        assert server.get("/status").status == 200
        assert len(list(Path(f"/proc/{process.pid}/fd").iterdir())) < 512
        watcher.sock.setblocking(False)
        with pytest.raises(BlockingIOError):  # still open, and quiet
            watcher.sock.recv(1)


def test_a_tiny_file_of_79_million_pixels_is_refused(server):
    assert (len(HUGE), PIL.Image.open(io.BytesIO(HUGE)).size) == (38, (8900, 8900))
    answer = server.post("/predict", HUGE)
    assert (answer.status, "8900x8900" in answer.json["error"]) == (413, True)


def test_forty_abandoned_posts_during_a_hang_are_forgotten(server, process):
    large = encoded(ball(99), ".jpg").ljust(uploads.MAX_UPLOAD_BYTES, b"\0")
    (process.folder / "hang").touch()
    try:
        for _ in range(40):
            with closing(server.connect()) as link:
                link.request("POST", "/predict", large)
                link.sock.shutdown(socket.SHUT_WR)
                with suppress(ConnectionError):
                    assert link.sock.recv(1) == b""  # all of it was taken, and then given up
    finally:
        (process.folder / "hang").unlink()


def test_a_message_of_endless_parts_is_cut_off_and_frigate_still_answered(server, process):
    path = process.folder / "detector"
    with closing(Frigate(f"ipc://{path}")) as frigate, ExitStack() as stack:
        for size, count in (1 << 20, 700), (0, 100_000):
            link = stack.enter_context(socket.socket(socket.AF_UNIX))
            link.connect(str(path))
            part = b"\x03" + size.to_bytes(8, "big") + bytes(size)  # a long one, with more to come
            link.sendall(link.recv(64))
            with pytest.raises(ConnectionError):
                list(map(link.sendall, [part] * count))
        for _ in range(3 * zmtp.MAX_CLIENTS):  # each stops just short of the limit
            link = stack.enter_context(socket.socket(socket.AF_UNIX))
            link.connect(str(path))
            size = zmtp.MAX_MESSAGE_BYTES
            link.sendall(link.recv(64) + b"\x02" + size.to_bytes(8, "big") + bytes(size - 1))
        assert frigate.detect(ball(99)[None, ..., ::-1])[0, 1] > 0.5


def test_the_answer_to_a_malformed_header_does_not_quote_it(server):
    with socket.create_connection(("127.0.0.1", server.port), 30) as link:
        link.sendall(f"GET / HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\r\n\r\n".encode())
        with link.makefile() as file:
            answer = file.read()
    assert (" 400 " in answer, "carriage return" in answer, TOKEN in answer) == (True, True, False)


def test_the_largest_pictures_that_are_allowed_take_turns(server):
    sideways, files = PIL.Image.Exif(), []
    sideways[0x0112] = 6
    for kind, size, options in [
        ("JPEG", (5000, 5000), {}),
        ("WEBP", (3840, 2160), {"lossless": True, "method": 0}),
    ]:
        PIL.Image.new("RGB", size).save(file := io.BytesIO(), kind, exif=sideways, **options)
        files.append(file.getvalue())
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda file: server.post("/predict?draw=1", file), files * 2)
        assert [answer.json["width"] for answer in answers] == [5000, 2160] * 2


if __name__ == "__main__":
    serve_until_signalled(*sys.argv[1:])
