"""The package as a whole."""

import ast
import inspect
from pathlib import Path

from job import script

import ringfold


def test_importing_it_imports_only_the_standard_library():
    source = """
        import sys
        before = set(sys.modules)
        import ringfold
        assert ringfold.init().allreduce(3) == 3
        print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
    """
    assert script(source).stdout.split() == ["ringfold"]


def test_a_subgroup_and_a_request_keep_their_group():
    assert ringfold.init().subgroup([0]).allreduce(3, wait=False).wait() == 3


def test_the_stubs_match_the_module_and_all_that_is_public_is_documented():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    stubs = ast.parse(Path(ringfold.__file__).with_name("_native.pyi").read_text())
    for stub in (node for node in stubs.body if isinstance(node, ast.ClassDef)):
        real = getattr(ringfold, stub.name)
        assert public(vars(real)) == public(method.name for method in stub.body)
        for method in (method for method in stub.body if public([method.name])):
            member = getattr(real, method.name)
            assert member.__doc__, method.name
            if callable(member):
                parameters = inspect.signature(member).parameters.values()
                keywords = {it.name for it in parameters if it.kind == it.KEYWORD_ONLY}
                positional = [it.name for it in parameters if it.name not in keywords]
                assert positional == [it.arg for it in method.args.args]
                assert keywords == {it.arg for it in method.args.kwonlyargs}
    assert all(getattr(ringfold, name).__doc__ for name in ringfold.__all__)
