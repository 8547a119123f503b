"""The samples are right, and each check refuses a sample that is broken on purpose."""

import re
import shutil

import names
import programs
import pytest
import shell
from samples import CONTEXTS, Wrong, fill, of_docs, of_page, require_checked

SAMPLES = of_docs()
CHECKS = {
    "readme.rs": programs.run_readme,
    "fragments.rs": programs.compile_rust,
    "fragments.c": programs.compile_c,
    "project.cmake": programs.configure_cmake,
    "arrays.py": programs.run_python,
    "frameworks.py": names.check,
}
CHECKED = [CONTEXTS / name for name in CHECKS]


@pytest.fixture
def check(tmp_path):
    def check(context, samples):
        (tmp_path / context).write_text(fill(CONTEXTS / context, samples))
        CHECKS[context](tmp_path / context)

    yield check
    # pytest would keep it, with an installed library in it.
    shutil.rmtree(tmp_path)


def test_every_block_has_a_check():
    require_checked(SAMPLES, CHECKED)


@pytest.mark.parametrize("context", CHECKS)
def test_samples_are_right_in_their_context(check, context):
    check(context, SAMPLES)


@pytest.mark.parametrize("sample", [it for it in SAMPLES if it.language == "sh"], ids=str)
def test_a_shell_sample_names_only_what_exists(sample):
    shell.check(sample.text)


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```\nringfold bench\n```", "nothing checks ``"),
        ("~~~go\nmain()\n~~~", "nothing checks `go`"),
        ("```rust,ignore\nmain()\n```", "nothing checks `rust,ignore`"),
        ("1. Then:\n\n   ```rust\n   main()\n   ```", "new.md:3: give this sample a place"),
        ("> ```python\n> main()\n> ```", "new.md:1: give this sample a place"),
        ("```text\nand so on", "never closed"),
    ],
)
def test_a_new_block_cannot_escape(page, complaint):
    with pytest.raises(Wrong, match=re.escape(complaint)):
        require_checked([*SAMPLES, *of_page("new.md", page)], CHECKED)


@pytest.mark.parametrize(
    ("context", "right", "wrong", "complaint"),
    [
        ("readme.rs", "Op::Avg", "Op::Sum", "mean gradient 1"),
        ("fragments.rs", ".scale(0.5)", ".scaled(0.5)", "no method named `scaled`"),
        ("fragments.rs", "bias.ready()?", "bias.ready()", "must be used"),
        ("fragments.rs", "while set.idle", "if set.idle", "0 samples match"),
        ("fragments.c", "ringfold_wait(request)", "ringfold_wait(&request)", "pointer-types"),
        ("project.cmake", "ringfold::ringfold", "ringfold::shared", "ringfold::shared"),
        ("arrays.py", "root=0", "root=2", "InvalidArgumentError"),
        ("frameworks.py", "optimizer.step()", "optimizer.step(", "SyntaxError"),
        ("frameworks.py", "import allreduce_hook", "import hook", "no `hook`"),
        ("frameworks.py", "rtf.unwrap_errors", "rtf.unwrap", "no `unwrap`"),
        ("frameworks.py", "rtf.SessionHook", "rft.SessionHook", "`rft` is defined neither"),
        ("frameworks.py", "epochs=10):", "epoch=10):", "keyword argument 'epoch'"),
        ("frameworks.py", "method=training", "training", "positional arguments"),
        ("frameworks.py", "def after_step", "def on_step", "no `on_step`"),
        ("frameworks.py", "trainer.group.allreduce", "trainer.group.sum", "no `sum`"),
    ],
)
def test_a_broken_sample_is_refused(check, context, right, wrong, complaint):
    with pytest.raises(Wrong, match=re.escape(complaint)):
        check(context, [it._replace(text=it.text.replace(right, wrong)) for it in SAMPLES])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("ringfold bench &&", "syntax error"),
        ("ringfld bench", "`ringfld` is neither"),
        ("srun -N 4 ringfold benchmark", "no subcommand `benchmark`"),
        ("cargo run --release -- bench --tensors 9", "`ringfold bench` has no --tensors"),
        ("ringfold run -n 2 -- ringfold bench \\\n  --type f8", "not f8"),
        ("ringfold bench --device tpu", "not tpu"),
        ("ringfold bench --plot", "--plot needs a value"),
        ('auth="Bearer $(ringfold token --new)"', "`ringfold token` has no --new"),
        ("export RINGFOLD_PORT=7000", "RINGFOLD_PORT is not a setting"),
        ("cc api/examples/absent.c", "absent.c is not in the repository"),
        ("sudo benchmarks/race --build", "race has no --build"),
        ("tests/run extended absent", "no tier `absent`"),
        ("cargo test --workspace --test absent", "no test `absent`"),
    ],
)
def test_a_broken_shell_sample_is_refused(text, complaint):
    with pytest.raises(Wrong, match=re.escape(complaint)):
        shell.check(text)
