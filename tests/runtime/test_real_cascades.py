"""Real face and text networks in a cascade, against their upstreams' answers."""

import cv2
import numpy as np
import pytest

from edgerun import Model
from tests.support.clips import write_clip
from tests.support.families import SCORE, load_answers


@pytest.fixture
def models(data):
    return data / "families/models"


def test_faces_found_and_aligned_give_upstreams_embeddings(data, models):
    answers = load_answers(data, "mobilefacenet").some("face_a1.jpg", "face_b1.jpg")
    photo = data / "photos/zidane.jpg"
    with (
        Model(models / "scrfd_500m_kps.onnx") as detector,
        Model(answers.network, config={"preprocess": "imagenet"}) as embedder,
    ):
        faces = detector.predict(photo)
        aligned = embedder.predict_regions(photo, faces, align="face")
        cropped = embedder.predict_regions(photo, faces.boxes)
    assert len(faces) == 2
    for entry in answers.images.values():
        row = np.abs(faces.keypoints[..., :2] - entry["source_keypoints"]).max((1, 2)).argmin()
        cosines = [results[row].embedding @ entry["embedding"] for results in (aligned, cropped)]
        assert cosines[0] >= 0.98 > cosines[1]


def test_a_page_is_read_end_to_end(data, models):
    answers = load_answers(data, "ppocrv4_det").some("text_page.png")
    [(page, entry)] = answers.images.items()
    config = {"task": "text_boxes", "preprocess": "signed", "size": entry["network_size"]}
    expected = {line["text"]: line["text_score"] for line in entry["detections"]}
    with Model(answers.network, config=config) as detector:
        found = detector.predict(page)

    def read(**config):
        with Model(models / "ppocrv4_rec.onnx", config=config) as reader:
            return {line.text: line.score for (line,) in reader.predict_regions(page, found)}

    assert len(found) == len(expected) == 7
    assert read().keys() == expected.keys()
    # Upstream widens its input for each long line, so only unsqueezed lines can match its scores.
    assert read(size=(48, 640)) == pytest.approx(expected, abs=SCORE)


def test_a_chain_embeds_each_track_once_as_predict_regions_does(data, models, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [cv2.imread(str(data / "photos/zidane.jpg"))] * 4)
    with (
        Model(models / "scrfd_500m_kps.onnx") as detector,
        Model(models / "mobilefacenet.onnx", config={"preprocess": "imagenet"}) as embedder,
    ):
        results = list(detector.stream(clip, track=True).then(embedder, name="face", per="track"))
        assert embedder.stats.frames == len(results[-1]) == 2
        asked = results[1]
        expected = embedder.predict_regions(asked.frame, asked, align="face")
    by_track = dict(zip(asked.track_ids.tolist(), expected, strict=True))
    for row in results[-1]:
        np.testing.assert_array_equal(row.data["face"].embedding, by_track[row.track_id].embedding)


def test_a_chain_reads_text_as_predict_regions_does(data, models, tmp_path):
    page = cv2.imread(str(data / "families/photos/text_page.png"))
    clip = write_clip(tmp_path / "a.mp4", [page[: len(page) // 2 * 2, : page.shape[1] // 2 * 2]])
    with (
        Model(
            models / "ppocrv4_det.onnx", config={"task": "text_boxes", "preprocess": "signed"}
        ) as detector,
        Model(models / "ppocrv4_rec.onnx") as reader,
    ):
        [found] = detector.stream(clip).then(reader, name="line")
        expected = reader.predict_regions(found.frame, found)
    assert len(found) == 7
    assert [list(line) for line in found.data["line"]] == [list(line) for line in expected]
