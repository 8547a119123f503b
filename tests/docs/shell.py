"""Checks a shell sample by reading it. None is ever run: many name hosts, or need root."""

import functools
import re
import shlex

from programs import call
from samples import BUILD, ROOT, Wrong

# The other programs that samples may name. We do not check their options.
LAUNCHERS = {"mpiexec", "mpirun", "srun", "torchrun"}
TOOLS = {"cargo", "cc", "curl", "export", "ldconfig", "pip", "pkg-config"}
SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")


def check(text):
    call("bash", "-n", input=text)
    lines = (ROOT / "tests/settings.txt").read_text().splitlines()
    settings = {f"RINGFOLD_{line.partition(' |')[0].upper()}" for line in lines}
    for name in re.findall(r"\bRINGFOLD_\w+", text):
        if name not in settings:
            raise Wrong(f"{name} is not a setting")
    for words in commands(text):
        for word in words:
            top = word.partition("/")[0]
            is_ours = "/" in word and top not in ("", ".", "target") and (ROOT / top).is_dir()
            if is_ours and not (ROOT / word).exists():
                raise Wrong(f"{word} is not in the repository")
        check_command(*words)


def commands(text):
    """The words of each simple command, from its program on."""
    text = text.replace("\\\n", " ")
    for line in SUBSTITUTION.sub("_", text).splitlines() + SUBSTITUTION.findall(text):
        words = []
        for word in [*shlex.split(line, comments=True), ";"]:
            if word in (";", "&&", "||", "|"):
                if words:
                    yield words
                words = []
            elif words or not re.match(r"\w+=|sudo$", word):
                words.append(word)


def check_command(program, *arguments):
    if program in ("ringfold", "target/release/ringfold"):
        check_ringfold(arguments)
    elif program in LAUNCHERS:
        if "ringfold" in arguments:
            check_ringfold(after("ringfold", arguments))
    elif program == "cargo":
        check_cargo(arguments)
    elif "/" in program and (ROOT / program).is_file():
        check_script(ROOT / program, arguments)
    elif program not in TOOLS:
        raise Wrong(f"`{program}` is neither in the repository nor a known tool")


def after(word, words):
    return words[words.index(word) + 1 :] if word in words else ()


@functools.cache
def help_of(*subcommand):
    """Its subcommands, and for each flag whether it takes a value and which ones it lists."""
    text = call(BUILD / "ringfold", *subcommand, "--help")
    section = re.search(r"^Commands:\n((?:  .*\n)+)", text, re.MULTILINE)
    subcommands = re.findall(r"^  (\S+)", section[1] if section else "", re.MULTILINE)
    flags = {}
    for entry in re.split(r"^(?=  -\w|      --\w)", text, flags=re.MULTILINE)[1:]:
        names, value = re.match(r" *((?:-\w, )?-[\w-]+)( <)?", entry).groups()
        listed = re.search(r"\[possible values: (.*)\]", entry)
        values = listed[1].split(", ") if listed else re.findall(r"\n +- ([\w-]+):", entry)
        flags |= dict.fromkeys(names.split(", "), (bool(value), values))
    return subcommands, flags


def check_ringfold(arguments):
    subcommand, words = (), iter(arguments)
    for word in words:
        subcommands, flags = help_of(*subcommand)
        command = " ".join(("ringfold", *subcommand))
        if word == "--":
            if next(words, None) == "ringfold":
                check_ringfold(words)
            return
        if word.startswith("-"):
            flag, _, value = word.partition("=")
            if flag not in flags:
                raise Wrong(f"`{command}` has no {flag}")
            takes_value, values = flags[flag]
            if takes_value and not (value := value or next(words, "")):
                raise Wrong(f"{flag} needs a value")
            if values and not set(value.split(",")) <= set(values):
                raise Wrong(f"{flag} takes {values}, and not {value}")
        elif subcommands:
            if word not in subcommands:
                raise Wrong(f"`{command}` has no subcommand `{word}`")
            subcommand += (word,)


def check_cargo(arguments):
    for flag, places in [
        ("--example", ["*/examples/{}.rs"]),
        ("--test", ["tests/{}/main.rs", "*/tests/{}.rs"]),
    ]:
        for name in after(flag, arguments)[:1]:
            if not any(any(ROOT.glob(place.format(name))) for place in places):
                raise Wrong(f"there is no {flag[2:]} `{name}`")
    if arguments[0] == "run" and "--example" not in arguments:
        check_ringfold(after("--", arguments))


def check_script(script, arguments):
    """Looks for its flags in its source, since some scripts cannot start without a framework."""
    source = script.read_text()
    if "from racing." in source:
        source += "".join(file.read_text() for file in ROOT.glob("benchmarks/racing/*.py"))
    for word in arguments:
        if word.startswith("--") and not re.search(rf"{re.escape(word)}(?![\w-])", source):
            raise Wrong(f"{script.name} has no {word}")
    if script == ROOT / "tests/run":
        for tier in after("extended", arguments):
            if not (ROOT / "tests/tiers" / tier).exists():
                raise Wrong(f"there is no tier `{tier}`")
