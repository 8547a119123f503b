"""Holds Python that needs a framework or a GPU to the package's names, and imports neither."""

import ast
import builtins
import functools
import runpy

from samples import ROOT, Wrong

GROUP, TRAINER = "ringfold.Group", "ringfold.training.Trainer"


@functools.cache
def public():
    """Each public name, from the source and the stubs, with its parameters if it has any."""
    reader = runpy.run_path(str(ROOT / "tests/install/names/python_names.py"))
    lines = (it.partition("(") for it in reader["of_package"](ROOT / "api/python/ringfold"))
    return {name: rest[:-1] if rest else None for name, _, rest in lines}


def check(source):
    text = source.read_text()
    try:
        compile(text, source, "exec")
    except SyntaxError as error:
        raise Wrong(f"{error!r}") from None
    Scope(dict.fromkeys(dir(builtins))).visit(ast.parse(text))


def member(owner, name):
    if f"{owner}.{name}" not in public():
        raise Wrong(f"{owner} has no `{name}`")
    return f"{owner}.{name}"


def check_arguments(function, call):
    """Binds them as Python would. The list has no defaults, so a missing one is not noticed."""
    parameters = public().get(f"{function}.__init__", public()[function]) or ""
    optional = [it if "*" in it else f"{it}=None" for it in parameters.split(", ") if it]
    try:
        stand_in = eval(f"lambda {', '.join(optional)}: None")
        stand_in(*call.args, **{it.arg: None for it in call.keywords if it.arg})
    except TypeError as error:
        raise Wrong(str(error).replace("<lambda>", function)) from None


class Scope(ast.NodeVisitor):
    """Follows values through names. A visit gives the public name of a value or of its class, or
    None if it is not ours."""

    def __init__(self, names, base=None):
        self.names, self.base = dict(names), base

    def visit_Import(self, node):
        for alias in node.names:
            first, *rest = alias.name.split(".")
            module = functools.reduce(member, rest, first) if first == "ringfold" else None
            self.names[alias.asname or first] = module if alias.asname else module and first

    def visit_ImportFrom(self, node):
        is_ours = node.module.split(".")[0] == "ringfold"
        for it in node.names:
            self.names[it.asname or it.name] = member(node.module, it.name) if is_ours else None

    def visit_Name(self, node):
        if isinstance(node.ctx, ast.Store):
            self.names[node.id] = None
        elif node.id not in self.names:
            raise Wrong(f"`{node.id}` is defined neither by a sample nor by its context")
        return self.names[node.id]

    def visit_Attribute(self, node):
        if not (owner := self.visit(node.value)):
            return None
        name = member(owner, node.attr)
        if node.attr == "group":
            return GROUP
        is_data = owner.rpartition(".")[2].istitle() and public()[name] is None
        return None if is_data else name

    def visit_Call(self, node):
        function = self.visit(node.func)
        for argument in node.args + node.keywords:
            self.visit(argument)
        if not function:
            return None
        check_arguments(function, node)
        if function == "ringfold.init":
            return GROUP
        return function if public()[function] is None else None

    def visit_Assign(self, node):
        value = self.visit(node.value)
        for target in node.targets:
            self.visit(target)
            if isinstance(target, ast.Name):
                self.names[target.id] = value

    def visit_ClassDef(self, node):
        bases = [self.visit(it) for it in node.bases]
        Scope(self.names, next(filter(None, bases), None)).visit_all(node.body)
        self.names[node.name] = None

    def visit_FunctionDef(self, node):
        self.visit_all(node.decorator_list)
        inner = self.inside(node.args)
        if self.base:
            # A hook with a mistyped name would never be called.
            if not node.name.startswith("_"):
                member(self.base, node.name)
            inner.names |= {"self": self.base, "trainer": TRAINER}
        else:
            self.names[node.name] = None
        inner.visit_all(node.body)

    def visit_Lambda(self, node):
        self.inside(node.args).visit(node.body)

    def visit_ListComp(self, node):
        # Its loops come last in the tree, but bind first.
        Scope(self.names).visit_all([*node.generators, *ast.iter_child_nodes(node)])

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def inside(self, arguments):
        parameters = (it for it in ast.walk(arguments) if isinstance(it, ast.arg))
        types = {it.arg: it.annotation and self.visit(it.annotation) for it in parameters}
        return Scope(self.names | types)

    def visit_all(self, nodes):
        for node in nodes:
            self.visit(node)
