"""A model's accuracy on labelled images.

>>> with Model("yolov5s", conf=CONF) as model:
...     report = evaluate(model, read_dataset("coco/annotations/instances_val2017.json"))
"""

from edgerun.tools.evaluate.dataset import Dataset
from edgerun.tools.evaluate.evaluation import CONF, check_task, evaluate
from edgerun.tools.evaluate.locate import read_dataset
from edgerun.tools.evaluate.report import Report

__all__ = ["CONF", "Dataset", "Report", "check_task", "evaluate", "read_dataset"]
