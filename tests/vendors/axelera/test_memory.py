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
        assert card.l2_shares == [3]


@pytest.mark.parametrize(("batch", "instances"), [(1, 4), (4, 1)])
def test_the_zoo_s_builds_fill_the_card(data, tmp_path, metis, batch, instances):
    folder = next(data.glob(f"axelera/zoo-yolov5s/build/*/*/{batch}"))
    for name in ("manifest.json", "model.json"):
        shutil.copyfile(folder / name, tmp_path / name)
    write_blobs(tmp_path)
    with opened(read_spec(tmp_path)):
        assert metis.l2_shares == [batch] * instances


@pytest.mark.parametrize(
    ("batch", "needed", "shares"),
    [
        (1, QUARTER, [1, 1, 1, 1]),
        (1, 8_300_000, [2, 2, 2]),  # under 8 MiB, but over a quarter
        (1, FORUM_L2_BYTES, [3]),
        (1, 4 * QUARTER, [4]),
        (2, 1000, [2, 2]),
        (2, FORUM_L2_BYTES, [3]),
    ],
)
def test_as_many_instances_as_fit(tmp_path, metis, batch, needed, shares):
    with opened(build(tmp_path, batch, l2_bytes=needed)) as backend:
        assert metis.l2_shares == shares
        assert metis.reserved[CARD] == backend.parallel == len(shares) * batch
        assert answer(backend, 2) == [-2]


def test_the_option_overrides_the_share(tmp_path, metis):
    spec = build(tmp_path, l2_bytes=QUARTER + 1)
    with opened(spec, l2_share=4):
        assert metis.l2_shares == [4, 4, 4]
    with pytest.raises(DeviceError, match=r"1/4 of its L2.*failed to allocate.*that share"):
        opened(spec, l2_share=1)


def test_a_build_too_large_for_an_idle_card_blames_nobody(tmp_path, metis):
    with pytest.raises(DeviceError, match=r"4/4 of its L2.*failed to allocate") as caught:
        opened(build(tmp_path, l2_bytes=4 * QUARTER + 1))
    assert "process" not in str(caught.value)
    assert not isinstance(caught.value, DeviceBusy)


def test_shares_need_not_add_up_to_a_card(tmp_path, metis):
    spec = build(tmp_path, l2_bytes=QUARTER)
    with opened(spec, cores=1, l2_share=4) as first, opened(spec, cores=1, l2_share=4) as second:
        assert metis.l2_shares == [4, 4]
        assert (answer(first, 1), answer(second, 2)) == ([-1], [-2])


@pytest.mark.parametrize(
    ("shares", "instances"),
    [
        ((3, 1), [1, 1]),
        ((1, 3), [1, 1]),
        ((2, 1), [1, 2]),
        ((1, 2), [2, 1]),
        ((2, 2), [1, 1]),
        ((1, 1, 2), [1, 1, 1]),
        ((2.5, 1.5), [1, 1]),
        ((0.25, 3.25), [3, 1]),
    ],
)
def test_models_share_the_memory(tmp_path, metis, shares, instances):
    with ExitStack() as stack:
        backends = [
            stack.enter_context(opened(build(tmp_path / str(i), l2_bytes=int(share * QUARTER))))
            for i, share in enumerate(shares)
        ]
        assert [backend.parallel for backend in backends] == instances
        assert [answer(backend, 3) for backend in backends] == [[-3]] * len(shares)


def test_a_build_that_cannot_fit_leaves_its_neighbour_as_it_was(tmp_path, metis):
    small, large = (build(tmp_path / str(n), l2_bytes=n * QUARTER) for n in (1, 4))
    with opened(small) as first:
        with pytest.raises(DeviceBusy, match=r"failed to allocate.*Other Models.*resources_used"):
            opened(large)
        assert (first.parallel, answer(first, 1)) == (4, [-1])


def test_a_broken_build_does_not_blame_its_neighbour(tmp_path, metis):
    with opened(build(tmp_path / "good"), cores=2):
        metis.failures["load_model_instance"] = "InternalError: invalid kernel binary"
        with pytest.raises(DeviceError, match="invalid kernel binary") as caught:
            opened(build(tmp_path / "broken"))
    assert not isinstance(caught.value, DeviceBusy)
    assert "Other Models" not in str(caught.value)


@pytest.mark.parametrize(
    "knobs",
    [
        {"busy": {0: 4}},
        {"busy": {0: 4}, "full_error": "DeviceInUse"},
        {"busy_l2": {0: 2 * QUARTER}},
    ],
)
def test_a_full_card_falls_through_to_the_next(tmp_path, knobs):
    spec = build(tmp_path, l2_bytes=FORUM_L2_BYTES)
    with Metis(cards=2, **knobs).installed(), opened(spec) as backend:
        assert backend.device == "axelera:metis-0:2:0"


@pytest.mark.parametrize(
    ("text", "kind", "advice"),
    [
        ("axr_device_connect failed: ZE_RESULT_ERROR_INVALID_NULL_POINTER", DeviceBusy, "taken"),
        ("AXR_ERROR_CONNECTION_ERROR", DeviceBusy, "seem to be taken"),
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
