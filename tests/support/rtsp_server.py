"""GStreamer's RTSP server on loopback, as a set of H.264 cameras that film a clock.

On Debian: apt-get install python3-gi gir1.2-gst-rtsp-server-1.0
The server is this file, run by the system's Python, which has GStreamer's bindings and no numpy.
"""

import os
import subprocess
import sys
import threading
import time
from functools import cache

PYTHON = "/usr/bin/python3"
USER = "admin"
BITS, BAR, HEIGHT = 32, 8, 144  # each bit of the clock is a black or white bar
WIDTH = BITS * BAR
MISSING = "needs an RTSP server: apt-get install python3-gi gir1.2-gst-rtsp-server-1.0"


@cache
def is_installed():
    command = [PYTHON, "-I", __file__, "check"]
    return (
        os.access(PYTHON, os.X_OK) and not subprocess.run(command, capture_output=True).returncode
    )


class Server:
    """Each client of /live gets a camera of its own. /stuck is one that never has a picture."""

    def __init__(self, fps=30, password=""):
        self.port, self._fps, self._password = 0, fps, password

    def address(self, path="live", password=None):
        login = "" if password is None else f"{USER}:{password}@"
        return f"rtsp://{login}127.0.0.1:{self.port}/{path}"

    def start(self):
        """On the same port as before, if there was a before."""
        command = [PYTHON, "-I", __file__, str(self.port), str(self._fps), self._password]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.port = int(self._process.stdout.readline())
        return self

    def kill(self):
        with self._process:
            self._process.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def age_of(frame):
    """Seconds since the server drew this frame."""
    bars = frame[HEIGHT // 2, BAR // 2 :: BAR, 0] > 127
    drawn = sum(int(is_white) << bit for bit, is_white in enumerate(bars))
    return (_clock() - drawn) % 2**BITS / 1e4


def _clock():
    """Tenths of a millisecond, the same in every process."""
    return int(time.clock_gettime(time.CLOCK_MONOTONIC) * 1e4)


def _picture():
    now = _clock()
    row = b"".join((b"\xeb" if now >> bit & 1 else b"\x10") * BAR for bit in range(BITS))
    return row * HEIGHT + b"\x80" * (WIDTH * HEIGHT // 2)


def _gstreamer():
    import gi

    gi.require_versions({"Gst": "1.0", "GstRtsp": "1.0", "GstRtspServer": "1.0"})
    from gi import repository
    from gi.repository import Gst, GstRtsp, GstRtspServer  # noqa: F401

    Gst.init(None)
    assert Gst.ElementFactory.find("openh264enc")
    return repository


def _camera(gi, fps, *, is_stuck):
    def start_filming(_, media):
        source = media.get_element().get_by_name("sensor")
        filming = threading.Thread(target=film, args=(source, gone := threading.Event()))
        media.connect("unprepared", lambda _: gone.set())
        filming.start()

    def film(source, gone):
        began = time.monotonic()
        while not gone.wait(1 / fps - (time.monotonic() - began) % (1 / fps)):
            source.emit("push-buffer", gi.Gst.Buffer.new_wrapped(_picture()))

    factory = gi.GstRtspServer.RTSPMediaFactory()
    factory.set_launch(
        "( appsrc name=sensor is-live=true do-timestamp=true format=time "
        f"caps=video/x-raw,format=I420,width={WIDTH},height={HEIGHT},framerate={fps}/1 "
        f"! openh264enc gop-size={fps} complexity=low bitrate=1000000 "
        "! rtph264pay name=pay0 pt=96 config-interval=-1 )"
    )
    ports = gi.GstRtspServer.RTSPAddressPool()  # or UDP would listen beyond loopback
    ports.add_range("127.0.0.1", "127.0.0.1", 20000, 29999, 0)
    factory.set_address_pool(ports)
    factory.set_protocols(gi.GstRtsp.RTSPLowerTrans.TCP | gi.GstRtsp.RTSPLowerTrans.UDP)
    roles = gi.GstRtspServer.RTSPPermissions()
    for right in "access", "construct":
        roles.add_permission_for_role(USER, f"media.factory.{right}", True)
    factory.set_permissions(roles)
    if not is_stuck:
        factory.connect("media-configure", start_filming)
    return factory


def _serve(port, fps, password):
    gi = _gstreamer()
    server = gi.GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
    server.get_thread_pool().set_max_threads(-1)  # or a stuck camera holds up the others
    for path in "live", "stuck":
        camera = _camera(gi, int(fps), is_stuck=path == "stuck")
        server.get_mount_points().add_factory(f"/{path}", camera)
    if password:
        auth, token = gi.GstRtspServer.RTSPAuth(), gi.GstRtspServer.RTSPToken()
        token.set_string("media.factory.role", USER)
        auth.add_basic(auth.make_basic(USER, password), token)
        server.set_auth(auth)
    assert server.attach(None), f"cannot listen on port {port}"
    print(server.get_bound_port(), flush=True)
    threading.Thread(target=gi.GLib.MainLoop().run).start()
    sys.stdin.read()  # ends when the parent does, however that ends
    os._exit(0)


if __name__ == "__main__":
    _gstreamer() if sys.argv[1] == "check" else _serve(*sys.argv[1:])
