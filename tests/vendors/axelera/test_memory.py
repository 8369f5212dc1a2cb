"""L2 memory, and a card that is full."""

import shutil
from contextlib import ExitStack

import pytest

from edgerun import Model
from edgerun.errors import DeviceBusy, DeviceError
from edgerun.loading.files import read_spec
from tests.support.builds import FORUM_L2_BYTES, forum_build, forum_chip
from tests.support.standins.axelera import QUARTER, Metis, write_blobs
from tests.vendors.axelera.test_backend import answer, build, opened

CARD = "metis-0:1:0"


@pytest.fixture
def metis():
    with Metis(compute=lambda inputs: [-inputs[0]]).installed() as metis:
        yield metis
    assert not metis.held


def test_the_forum_s_build_loads_and_predicts(data, tmp_path):
    manifest = forum_build(data, tmp_path)
    with Metis(compute=forum_chip(data, manifest)).installed() as card, Model(tmp_path) as model:
        assert {"person", "bus"} <= set(model.predict(data / "photos/bus.jpg").labels)
        assert (card.instances[CARD], card.l2_used[CARD]) == (1, 3)


@pytest.mark.parametrize(("batch", "instances"), [(1, 4), (4, 1)])
def test_the_zoo_s_builds_fill_the_card(data, tmp_path, metis, batch, instances):
    folder = next(data.glob(f"axelera/zoo-yolov5s/build/*/*/{batch}"))
    for name in ("manifest.json", "model.json"):
        shutil.copyfile(folder / name, tmp_path / name)
    write_blobs(tmp_path)
    with opened(read_spec(tmp_path)):
        assert (metis.instances[CARD], metis.l2_used[CARD]) == (instances, 4)


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize(
    ("batch", "needed", "instances", "quarters"),
    [
        (1, QUARTER, 4, 4),
        (1, QUARTER + 1, 2, 4),
        (1, FORUM_L2_BYTES, 1, 3),
        (1, 4 * QUARTER, 1, 4),
        (2, 1000, 2, 4),
        (2, FORUM_L2_BYTES, 1, 3),
    ],
)
def test_as_many_instances_as_fit(tmp_path, metis, is_listed, batch, needed, instances, quarters):
    metis.l2_bytes = needed
    with opened(build(tmp_path, batch, l2_bytes=needed if is_listed else None)) as backend:
        assert (metis.instances[CARD], metis.l2_used[CARD]) == (instances, quarters)
        assert metis.reserved[CARD] == backend.parallel == instances * batch
        assert answer(backend, 2) == [-2]


def test_the_option_overrides_the_share(tmp_path, metis):
    spec = build(tmp_path, l2_bytes=QUARTER + 1)
    with opened(spec, l2_share=4):
        assert (metis.instances[CARD], metis.l2_used[CARD]) == (1, 4)
    with pytest.raises(DeviceError, match=r"1/4 of its L2.*failed to allocate.*l2_share"):
        opened(spec, l2_share=1)


@pytest.mark.parametrize(
    ("shares", "instances"),
    [
        ((3, 1), [1, 1]),
        ((1, 3), [1, 1]),
        ((2, 1), [1, 2]),
        ((1, 2), [2, 1]),
        ((2, 2), [1, 1]),
        ((1, 1, 2), [1, 1, 1]),
    ],
)
def test_models_share_the_memory(tmp_path, metis, shares, instances):
    with ExitStack() as stack:
        backends = [
            stack.enter_context(opened(build(tmp_path / str(i), l2_bytes=share * QUARTER)))
            for i, share in enumerate(shares)
        ]
        assert [backend.parallel for backend in backends] == instances
        assert [answer(backend, 3) for backend in backends] == [[-3]] * len(shares)


def test_a_build_of_unknown_size_finds_its_share_beside_another(tmp_path, metis):
    metis.l2_bytes = FORUM_L2_BYTES
    small, large = build(tmp_path / "a", l2_bytes=1000), build(tmp_path / "b")
    with opened(small) as first, opened(large) as second:
        assert (first.parallel, second.parallel, metis.l2_used[CARD]) == (1, 1, 4)


def test_two_large_builds_are_refused_for_memory(tmp_path, metis):
    spec = build(tmp_path, l2_bytes=FORUM_L2_BYTES)
    with opened(spec), pytest.raises(DeviceBusy, match=r"3/4 of the L2 memory.*resources_used"):
        opened(spec)


@pytest.mark.parametrize(
    "knobs", [{"busy": {0: 4}}, {"busy": {0: 4}, "full_error": "DeviceInUse"}, {"busy_l2": {0: 2}}]
)
def test_a_full_card_falls_through_to_the_next(tmp_path, knobs):
    spec = build(tmp_path, l2_bytes=FORUM_L2_BYTES)
    with Metis(cards=2, **knobs).installed(), opened(spec) as backend:
        assert backend.device == "axelera:metis-0:2:0"


@pytest.mark.parametrize(
    ("text", "kind", "advice"),
    [
        ("axr_device_connect failed: ZE_RESULT_ERROR_INVALID_NULL_POINTER", DeviceBusy, "Another"),
        ("AXR_ERROR_CONNECTION_ERROR", DeviceBusy, "Another process"),
        ("AXR_ERROR_CONNECTION_ERROR: No AIPU driver found in lsmod output", DeviceError, "dkms"),
        ("AXR_ERROR_CONNECTION_ERROR: Failed to open device", DeviceError, "driver suits"),
        ("ZE_RESULT_ERROR_DEVICE_LOST", DeviceError, "Reboot"),
    ],
)
def test_the_text_tells_a_full_card_from_a_broken_one(tmp_path, metis, text, kind, advice):
    metis.failures["device_connect"] = f"ConnectionError: {text}"
    with pytest.raises(DeviceError, match=f"{text}.*{advice}") as caught:
        opened(build(tmp_path))
    assert caught.type is kind
