"""Every network of the Hailo Model Zoo that takes one picture, with a planted answer."""

import json
import zipfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from edgerun.core.geometry import place
from edgerun.errors import ModelError
from edgerun.loading import ModelPlan, read_source
from tests.support import zoo_answers

UNDECODED = {
    "tddfa_mobilenet_v1",
    "centerpose_regnetx_800mf",
    "yolact_regnetx_1.6gf",
    "yolact_regnetx_800mf",
}
OWN_SETTINGS = {"tiny_yolov4_license_plates", "tiny_yolov4_license_plates_yuy2"}  # their anchors
TOLERANCES = {"boxes": 0.05, "keypoints": 0.05, "scores": 0.005, "image": 1, "map": 1e-3}
BINDING = {"api": "binding"}  # answers are planted in the outputs as compiled
LOOSER = {"heat-map pose": {"keypoints": 1.01}}


@pytest.fixture(scope="module")
def zoo(data, tmp_path_factory):
    """Each network's facts and its file."""
    folder = tmp_path_factory.mktemp("zoo")
    with zipfile.ZipFile(data / "zoo/metadata_only_hefs.zip") as archive:
        archive.extractall(folder)
    networks = json.loads((data / "zoo/networks.json").read_text())
    return {
        name: (facts, folder / f"{name}.hef")
        for name, facts in networks.items()
        if facts["published_for_hailo8"] and not facts["family"].startswith("not one picture")
    }


def plan_of(facts, path, *, erased=False, config=None):
    labels = zoo_answers.CHARACTERS if facts["family"] == "CTC text" else None  # no HEF holds them
    spec, settings = read_source(path, labels=labels, config=config, device_options=BINDING)
    if erased:
        outputs = tuple(replace(t, name=f"net/out{i}") for i, t in enumerate(spec.outputs))
        spec = replace(spec, hef=replace(spec.hef, group="net"), outputs=outputs)
    return ModelPlan(spec, settings)


def fault(plan, facts):
    """How the decoded answer differs from the planted one, if it does."""
    outputs = zoo_answers.Outputs(plan.spec, facts)
    task, expected = zoo_answers.PLANTERS[facts["family"]](outputs)
    if plan.decoder.task != task:
        return f"task {plan.decoder.task}"
    size = tuple(facts["inputs"][0][:2])
    buffers = [out.codes[None] for out in outputs]
    result = plan.decode(buffers, place(size, size, "stretch"), plan.default_options, False)
    tolerances = {**TOLERANCES, **LOOSER.get(facts["family"], {})}
    for name, wanted in expected.items():
        got = np.asarray(getattr(result, name))
        if task in ("classify", "attributes"):
            got = got[: len(wanted)]
        elif name == "keypoints":
            got = got[..., :2]
        if name == "texts":
            is_same = got.tolist() == wanted
        else:
            tolerance = tolerances.get(name, 1e-4)
            is_same = got.shape == np.shape(wanted) and np.abs(got - wanted).max() <= tolerance
        if not is_same:
            return f"{name} {got.shape} {got.ravel()[:8]}, not {np.ravel(wanted)[:8]}"
    return None


def test_all_but_four_give_back_a_planted_answer(zoo):
    faults = {}
    for name, (facts, path) in zoo.items():
        try:
            plan = plan_of(facts, path)
        except ModelError as error:
            faults[name] = str(error)
            continue
        if name in UNDECODED:
            faults[name] = plan.decoder.task != "tensors" and plan.decoder.task
        else:
            # These CenterNets' made-up ranges are the same for sizes and for offsets.
            warnings = plan.settings.warnings - {"sizes"}
            faults[name] = fault(plan, facts) or warnings or plan.why_no_pictures
    assert len(faults) == 169
    assert {name: text for name, text in faults.items() if text} == {}


def test_the_heads_behind_an_nms_are_known_as_well_as_the_nms(zoo):
    def known(plan):
        return plan.decoder.task, plan.labels, plan.preprocessing, plan.settings.warnings

    exposed = {}
    for name, (facts, path) in zoo.items():
        spec, settings = read_source(path)
        if spec.removed_nms:
            exposed[name] = known(ModelPlan(spec, settings)) == known(plan_of(facts, path))
    assert len(exposed) > 20
    assert [name for name, is_same in exposed.items() if not is_same] == []


def test_with_no_name_none_is_misread_and_a_refusal_offers_what_is_right(zoo):
    outcomes = {}
    for name, (facts, path) in zoo.items():
        plan, outcomes[name] = plan_of(facts, path, erased=True), "right"
        if plan.missing:
            outcomes[name] = "refused"
            assert is_offered(facts, path, {}) or name in OWN_SETTINGS, name
        elif plan.decoder.task == "tensors":
            outcomes[name] = "tensors"
        else:
            assert name not in UNDECODED
            assert fault(plan, facts) is None, name
    assert Counter(outcomes.values()) == {"right": 141, "refused": 20, "tensors": 8}


def is_offered(facts, path, config):
    """Whether some choice of each refusal in turn leads to the planted answer."""
    plan = plan_of(facts, path, erased=True, config=config)
    if not plan.missing:
        return fault(plan, facts) is None
    return any(is_offered(facts, path, config | choice) for choice in plan.missing.choices)


def test_the_resize_is_the_zoo_s(zoo):
    """By the names of its preprocessing functions."""
    fits = {
        "stretch": "clip mobilenet_ssd yolo_v3 detr face_ssd fcn_resnet person_reid scdepthv3",
        "corner": "mobilenet_ssd_ar retinaface",
        "crop": "basic_resnet efficientnet fastvit resmlp resnet_pruned vit",
    }
    fit_of = {function: fit for fit, text in fits.items() for function in text.split()}
    for name, (facts, path) in zoo.items():
        fit_of["yolo_v5"] = "letterbox" if facts["centered"] else "corner"
        wanted = "stretch" if "cas_vit" in name else fit_of.get(facts["preprocessing"])
        if wanted and name not in UNDECODED:
            plan = plan_of(facts, path)
            assert (name, plan.preprocessing.fit) == (name, wanted)
            assert name in plan.info().assumed["fit"]


@pytest.mark.parametrize(
    ("file", "name", "task"),
    [
        ("zoo/arcface_mobilefacenet.hef", "arcface_mobilefacenet", "embed"),
        ("zoo/face_landmarks_lite.hef", "face_landmarks_lite", "landmarks"),
        ("zoo/mspn_regnetx_800mf_metadata_only.hef", "mspn_regnetx_800mf", "landmarks"),
        ("hef/lightface_slim_h10.hef", "lightface_slim", "detect"),
        ("hef/yolov5n_seg_h8.hef", "yolov5n_seg", "segment"),
        ("hef/yolov8s_nms_h8l_metadata_only.hef", "yolov8s", "detect"),
    ],
)
def test_the_compiler_s_own_files_match_the_table(data, file, name, task):
    plan = ModelPlan(*read_source(data / file))
    assert (plan.decoder.task, plan.warnings) == (task, [])
    assert f"Zoo's {name};" in plan.info().assumed["fit"]
