"""Every public name, argument, flag and JSON key. Later releases may add optional ones."""

import pkgutil

import pytest

import edgerun

from . import observing

SURFACE = observing.recorded("surface")
COMMANDS = observing.recorded("commands")
# These write onto a stored folder, which needs --overwrite since 0.3: see the changelog.
REPLACING = (
    "pack detect.onnx --calib set/images -o packed",
    "split detect.onnx --target metis -o split_float",
)


def test_names_and_constants():
    assert set(SURFACE["exports"]) <= set(edgerun.__all__)
    assert all(hasattr(edgerun, name) for name in SURFACE["exports"])
    for name, value in SURFACE["constants"].items():
        assert repr(pkgutil.resolve_name(name)) == value


@pytest.mark.parametrize(("name", "bases"), SURFACE["errors"].items())
def test_errors_keep_their_bases(name, bases):
    kind = pkgutil.resolve_name(f"edgerun.errors:{name}")
    assert all(issubclass(kind, pkgutil.resolve_name(base)) for base in bases)
    assert name not in SURFACE["exports"] or getattr(edgerun, name) is kind
    error = kind("why")
    assert (str(error), error.source, error.index) == ("why", None, None)


@pytest.mark.parametrize("name", SURFACE["calls"])
def test_calls_keep_their_parameters(name):
    now, then = observing.parameters(name), SURFACE["calls"][name]
    for position, (parameter, kind, default) in enumerate(then):
        if kind.startswith("VAR_"):
            assert kind in [entry[1] for entry in now]
            continue
        [found] = [entry for entry in now if entry[0] == parameter]
        assert found[1] in (kind, "POSITIONAL_OR_KEYWORD")
        assert default in (None, found[2])
        assert kind == "KEYWORD_ONLY" or now[position] == found
    required = {p for p, kind, default in now if default is None and not kind.startswith("VAR_")}
    assert required <= {p for p, _, default in then if default is None}


def test_objects_keep_their_attributes_and_keys():
    objects = observing.public_objects()
    for name, attributes in SURFACE["attributes"].items():
        item = objects[name]
        assert [a for a in attributes if a not in dir(item) and not hasattr(item, a)] == [], name
    for name, keys in SURFACE["keys"].items():
        assert set(keys) <= observing.keys(objects[name].to_dict()), name


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_commands_keep_their_flags(command):
    now, then = observing.command_line(command), SURFACE["flags"][command]
    assert set(then) <= set(now)
    for flag, old in then.items():
        new = now[flag]
        assert new["required"] <= old["required"], flag
        assert new["multiple"] >= old["multiple"], flag
        assert new["nargs"] in (old["nargs"], -1), flag
        assert new.get("is_flag") == old.get("is_flag"), flag
        assert old.get("default") in (None, new.get("default")), flag
        assert set(old.get("choices", ())) <= set(new.get("choices", old.get("choices", ()))), flag
        assert "min" not in old or new.get("min", old["min"]) <= old["min"], flag
        assert "max" not in old or new.get("max", old["max"]) >= old["max"], flag
    assert not [flag for flag in now if flag not in then and now[flag]["required"]]


@pytest.mark.parametrize("line", COMMANDS)
def test_commands_keep_their_status_and_keys(line):
    upgrade = " --overwrite" * (line in REPLACING)
    for start, recipe in {
        "predict embed.onnx": "clip",
        "split refused.onnx": "unit",
        "eval classify.onnx": "imagenet",
    }.items():
        upgrade += f" --config preprocess={recipe}" * line.startswith(start)
    status, document = observing.run(line + upgrade)
    assert status in COMMANDS[line]["status"]
    assert set(COMMANDS[line]["keys"]) <= observing.keys(document)
