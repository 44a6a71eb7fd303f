"""Lists what users rely on: flags, JSON fields and metrics. Each listing maps a name to its kind."""

import re
import subprocess

from command import command

JSON_KINDS = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "real",
    type(None): "null",
}


def json_fields(value, path=""):
    """The items of an array share one path, so a field that is null in only some of them keeps its kind."""
    fields = {path or ".": JSON_KINDS[type(value)]}
    children = []
    if isinstance(value, dict):
        children = [(f"{path}.{key}", item) for key, item in value.items()]
    if isinstance(value, list):
        children = [(f"{path}[]", item) for item in value]
    for child_path, child in children:
        for name, kind in json_fields(child, child_path).items():
            if fields.get(name, "null") == "null":
                fields[name] = kind
    return fields


def metrics(page):
    """Each series with its labels."""
    kinds = dict(re.findall(r"^# TYPE (\S+) (\w+)$", page, re.MULTILINE))
    series = re.findall(r"^(llamacpp:expert_cache_\w+)(\S*) ", page, re.MULTILINE)
    return {name + labels: kinds[name] for name, labels in series}


def llama_flags(program):
    """Each spelling of each flag, and each variable with the flag that it sets."""
    text = subprocess.run([program, "--help"], capture_output=True, text=True, check=True).stdout
    found = {}
    for entry in re.split(r"\n(?=--?[a-z])", text):
        heading = re.match(r"((?:-[\w-]+, +)*-[\w-]+)( \S)?", entry)
        if not heading:
            continue
        spellings = re.split(r", +", heading[1])
        for spelling in spellings:
            found[spelling] = "takes a value" if heading[2] else "switch"
        for variable in re.findall(r"\(env: (\w+)\)", entry):
            found[f"{variable} sets {spellings[0]}"] = "variable"
    return found


def command_flags(subcommand):
    """The same for `expert-arena`, with its positional arguments by number."""
    done = command(*subcommand.split(), "-h")
    assert done.returncode == 0, done.stderr
    found = {}
    for short, long, value, rest in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)( <\w)?(.*)", done.stdout, re.MULTILINE):
        for spelling in filter(None, (short, long)):
            found[spelling] = "takes a value" if value else "switch"
        for variable in re.findall(r"\[env: (\w+)=", rest):
            found[f"{variable} sets {long}"] = "variable"
    for number, bracket in enumerate(re.findall(r"^  ([<\[])[A-Z_]+[>\]]", done.stdout, re.MULTILINE), 1):
        found[f"argument {number}"] = "required" if bracket == "<" else "optional"
    return found
