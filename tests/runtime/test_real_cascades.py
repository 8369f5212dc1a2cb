"""Real face and text networks in a cascade, against their upstreams' answers."""

import numpy as np
import pytest

from edgerun import Model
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
        cropped = embedder.predict_regions(photo, faces)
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
