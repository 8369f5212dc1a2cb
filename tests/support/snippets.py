"""Checks a snippet's names and arguments against real objects, without running it."""

import ast
import builtins
import importlib
import inspect
from contextlib import suppress

import edgerun
from edgerun import Line, Model, Result, Stream, Tracker, Zone
from edgerun.core.options import OptionValues
from edgerun.decode.registry import config_schema

UNKNOWN = object()
# What a page may take for granted that its reader has.
_READERS_OWN = {"camera", "crop", "cv2", "frame", "frames", "img", "network", "np", "torch"}


class Checker(ast.NodeVisitor):
    """Follows what each variable holds as far as it is edgerun's, and notes what cannot work.

    `model` and `result` are examples of their classes, and the meaning of those two variables
    in a snippet that does not set them.
    """

    def __init__(self, model, result):
        self.faults = []
        line, zone = Line((0, 0), (9, 9)), Zone([(0, 0), (9, 0), (9, 9)])
        examples = model, result, result[0], line, zone, Tracker()
        self._examples = {type(example): example for example in examples}
        self._returns = {
            **dict.fromkeys((Model.predict, Model.predict_async, Tracker.update), result),
            **dict.fromkeys((Model.predict_recorded, Model.predict_regions), (result,)),
            **dict.fromkeys((Result.only, Result.from_arrays.__func__), result),
            Model.stream: Stream,
        }
        self._names = dict.fromkeys([*_READERS_OWN, *dir(builtins)], UNKNOWN)
        self._names |= {name: getattr(edgerun, name) for name in edgerun.__all__}
        self._names |= {"model": model, "result": result}

    def generic_visit(self, node):
        super().generic_visit(node)
        return UNKNOWN

    def visit_Import(self, node):
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            self._names[name] = edgerun if name == "edgerun" else UNKNOWN

    def visit_ImportFrom(self, node):
        is_ours = node.module.partition(".")[0] == "edgerun"
        module = importlib.import_module(node.module) if is_ours else UNKNOWN
        for alias in node.names:
            self._names[alias.asname or alias.name] = self._member(module, alias.name)

    def visit_FunctionDef(self, node):
        self._names[node.name] = UNKNOWN
        self.generic_visit(node)

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef

    def visit_arg(self, node):
        self._names[node.arg] = UNKNOWN

    def visit_Assign(self, node):
        value = self.visit(node.value)
        for target in node.targets:
            self._bind(target, value)

    def visit_withitem(self, node):
        value = self.visit(node.context_expr)
        if node.optional_vars:
            self._bind(node.optional_vars, value)

    def visit_For(self, node):
        items = self.visit(node.iter)
        items = (self._examples[Result],) if items is Stream else items
        self._bind(
            node.target, items[0] if isinstance(items, tuple | Result) and items else UNKNOWN
        )
        for child in node.ifs if isinstance(node, ast.comprehension) else node.body:
            self.visit(child)

    visit_comprehension = visit_For

    def visit_ListComp(self, node):
        for child in *node.generators, node.elt:
            self.visit(child)
        return UNKNOWN

    visit_GeneratorExp = visit_SetComp = visit_ListComp

    def visit_Await(self, node):
        return self.visit(node.value)

    def visit_Name(self, node):
        if isinstance(node.ctx, ast.Load) and node.id not in self._names:
            self.faults.append(f"{node.id} is not defined")
        return self._names.setdefault(node.id, UNKNOWN)

    def visit_Attribute(self, node):
        return self._member(self.visit(node.value), node.attr)

    def visit_Call(self, node):
        called = self.visit(node.func)
        for argument in *node.args, *node.keywords:
            self.visit(argument)
        if isinstance(called, Model):
            self.faults.append("a Model is not callable")
        elif (getattr(called, "__module__", None) or "").startswith("edgerun"):
            self._check_arguments(called, node)
            function = getattr(called, "__func__", called)
            return (self._examples | self._returns).get(function, UNKNOWN)
        return UNKNOWN

    def _bind(self, target, value):
        if isinstance(target, ast.Name):
            self._names[target.id] = value
        else:
            self.visit(target)

    def _member(self, owner, name):
        if owner is not UNKNOWN and name not in dir(owner):
            self.faults.append(f"{getattr(owner, '__name__', type(owner).__name__)} has no {name}")
        elif owner is not UNKNOWN and owner is not Stream:  # whose methods have no instance here
            with suppress(edgerun.EdgerunError):  # a field of another task
                return getattr(owner, name)
        return UNKNOWN

    def _check_arguments(self, called, node):
        signature = inspect.signature(called)
        given = {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg}
        try:
            bound = signature.bind(*node.args, **given)
        except TypeError as error:
            self.faults.append(f"{called.__name__}: {error}")
            return
        unknown = set()
        if isinstance(options := bound.arguments.get("options"), dict):
            unknown |= options.keys() - OptionValues.__annotations__.keys()
        if called is Model and isinstance(config := given.get("config"), ast.Dict):
            unknown |= {key.value for key in config.keys} - {*config_schema().__struct_fields__}
        self.faults += [f"{called.__name__} takes no {name}" for name in sorted(unknown)]


def faults(source, model, result):
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    compile(source, "snippet", "exec", flags)
    checker = Checker(model, result)
    checker.visit(compile(source, "snippet", "exec", flags | ast.PyCF_ONLY_AST))
    return checker.faults
