"""Holds the public interface against the record of what has been released.

The interface is a set of facts, one a line: each function's type, each field's type and offset, each enumerator's
value, each macro, each operator's schema and each flag of the command line. A fact of the record must never change,
but for an operator's new parameters. A new one must be recorded, so that it shows in review, and must follow the rules
of docs/compatibility.md.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import Cursor, CursorKind, Index, TranslationUnit

ROOT = Path(__file__).resolve().parents[2]
EXPORTED_TYPES = ROOT / "jit/aot/templates/types.h"
LIBRARIES = {"libstepjit.so": "-D", "libstepjit.a": "-g", "libstepjit_mpi.so": "-D"}

# The headers are written with these, and the manual shows no program that uses them itself.
PLUMBING = ("SJ_API", "sj_site_at")

Facts = dict[str, str]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def is_public(name: str) -> bool:
    return name.lower().startswith(("sj_", "sjx_")) and not re.search(r"_\d*$", name) and name not in PLUMBING


def parse(include: Path) -> TranslationUnit:
    headers = [*sorted(include.glob("stepjit/*.h")), EXPORTED_TYPES]
    flags = ["-std=c11", f"-I{include}", *output("pkg-config", "--cflags", "mpi-c").split()]
    unit = Index.create().parse(
        "all.c",
        [*flags, "-resource-dir", output("clang-19", "-print-resource-dir").strip()],
        [("all.c", "".join(f'#include "{header}"\n' for header in headers))],
        TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
    )
    if unit.diagnostics:
        sys.exit("\n".join(map(str, unit.diagnostics)))
    return unit


def fields_of(record: Cursor) -> Iterator[Cursor]:
    """Those of an anonymous union among them."""
    for field in record.type.get_fields():
        yield from fields_of(field.type.get_declaration()) if field.is_anonymous() else [field]


def describe_struct(struct: Cursor) -> Facts:
    facts = {}
    for field in fields_of(struct):
        start = struct.type.get_offset(field.spelling) // 8
        if not field.spelling.endswith("_"):
            place = f"bytes {start} to {start + field.type.get_size()}"
            facts[f"field {struct.spelling}.{field.spelling}"] = f"{field.type.spelling}, {place}"
    size = struct.type.get_size()
    if f"field {struct.spelling}.size" in facts:
        # A later field in that padding would leave the size as it is, and read what older programs never set.
        is_padded = not any(fact.endswith(f" to {size}") for fact in facts.values())
        growth = "grows, but ends in padding" if is_padded else "grows"
    else:
        growth = "grows" if struct.spelling == "sj_match" else f"{size} bytes"
    return facts | {f"struct {struct.spelling}": growth}


def describe_macro(macro: Cursor) -> str:
    """What a macro expands to is in programs already, so only its parameters or its value are promised."""
    name, *tokens = macro.get_tokens()
    text = "".join(token.spelling for token in tokens)
    if tokens and tokens[0].extent.start.offset == name.extent.end.offset:
        return re.sub(r"\w+", "_", text[: text.index(")") + 1])
    return text if re.fullmatch(r"[-()\d]+|INT32_MAX", text) and "VERSION" not in name.spelling else "defined"


def describe_headers(include: Path) -> Facts:
    facts = {}
    for cursor in parse(include).cursor.get_children():
        name = cursor.spelling
        if not is_public(name):
            continue
        if cursor.kind == CursorKind.FUNCTION_DECL:
            facts[f"{'inline' if cursor.is_definition() else 'function'} {name}"] = cursor.type.spelling
        elif cursor.kind == CursorKind.TYPEDEF_DECL:
            facts[f"type {name}"] = cursor.underlying_typedef_type.spelling
        elif cursor.kind == CursorKind.STRUCT_DECL and cursor.is_definition():
            facts |= describe_struct(cursor)
        elif cursor.kind == CursorKind.ENUM_DECL:
            facts |= {f"enumerator {name}.{item.spelling}": str(item.enum_value) for item in cursor.get_children()}
        elif cursor.kind == CursorKind.MACRO_DEFINITION:
            facts[f"macro {name}"] = describe_macro(cursor)
    return facts


def describe_commands(program: Path) -> Facts:
    facts = {}
    for command in re.findall(r"^  (\w+) ", output(program, "--help"), re.MULTILINE):
        flags = re.findall(r"^  (?:(-\w), )?(--[\w-]+) ([A-Z]?)", output(program, command, "--help"), re.MULTILINE)
        for letter, flag, value in flags:
            facts |= {
                f"flag {command} {name}": "takes a value" if value else "a switch" for name in (letter, flag) if name
            }
    return facts


def describe_operators(page: Path) -> Facts:
    facts = {}
    for name, schema, forms in re.findall(r"^\| `(\S+)`.*? \| `(.*?)` \|(.*)\|$", page.read_text(), re.MULTILINE):
        facts[f"operator {name}"] = " ".join([schema, *re.findall(r"`\S+`", forms)])
    return facts


def export_faults(facts: Facts, folder: Path) -> Iterator[str]:
    declared = {key.split()[1] for key in facts if key.startswith("function ")}
    for library, scope in LIBRARIES.items():
        wanted = {name for name in declared if name.startswith("sj_mpi_") == ("mpi" in library)}
        listing = output("nm", scope, "--defined-only", "--portability", folder / library)
        exported = set(re.findall(r"^(\S+) \w ", listing, re.MULTILINE))
        yield from (f"{library} lacks {name}" for name in sorted(wanted - exported))
        yield from (f"{library} exports {name}, which no header declares" for name in sorted(exported - wanted))


def place_of(field: str) -> tuple[int, int]:
    *_, start, _, end = field.split()
    return int(start), int(end)


def growth_faults(released: Facts, facts: Facts) -> Iterator[str]:
    for key, fact in facts.items():
        if fact.endswith("padding"):
            yield f"{key} {fact}"
        struct = key.split()[1].split(".")[0]
        if key in released or not key.startswith("field ") or f"struct {struct}" not in released:
            continue
        # An older library refuses a newer program unless all the bytes that it does not know are zero.
        siblings = [other for other in facts if other.startswith(f"field {struct}.")]
        old_end = max(place_of(released[other])[1] for other in released if other.startswith(f"field {struct}."))
        start = place_of(fact)[0]
        if start < old_end or not any(place_of(facts[other])[1] == start for other in siblings):
            yield f"{key} is new, so it must follow the released fields, with no padding before it"


def operator_extends(old: str, new: str) -> bool:
    """Whether it differs only by more forms, and by more parameters that have defaults."""
    (old_schema, *old_forms), (new_schema, *new_forms) = old.split(" `"), new.split(" `")
    parameters, results = map(re.escape, old_schema.split(") -> "))
    more = r"(, \*|(, )?\S+ \w+=(\[[^]]*]|[^,]*))*"
    return bool(re.fullmatch(rf"{parameters}{more}\) -> {results}", new_schema)) and {*old_forms} <= {*new_forms}


def broken_promises(released: Facts, facts: Facts) -> Iterator[str]:
    for key, promise in released.items():
        if key.startswith("operator ") and key in facts and operator_extends(promise, facts[key]):
            continue
        if facts.get(key) != promise:
            yield f"{key} was released as '{promise}', but is {repr(facts[key]) if key in facts else 'gone'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--include", type=Path, default=ROOT / "include", help="the folder of the public headers")
    parser.add_argument("--operators", type=Path, default=ROOT / "docs/operators.md", help="the table of operators")
    parser.add_argument("--released", type=Path, default=ROOT / "tests/release/api.txt", help="the record")
    parser.add_argument("--record", action="store_true", help="add what is new to the record")
    options = parser.parse_args()

    released = dict(line.split(": ", 1) for line in options.released.read_text().splitlines())
    facts = describe_headers(options.include.resolve()) | describe_commands(options.build / "bin/stepjit")
    facts |= describe_operators(options.operators)
    faults = [
        *broken_promises(released, facts),
        *growth_faults(released, facts),
        *export_faults(facts, options.build / "lib"),
    ]
    if not (faults or options.record):
        faults = [
            f"{key} is new; 'tools/dev api --record' records it" for key in facts if facts[key] != released.get(key)
        ]
    if faults:
        sys.exit("\n".join(faults))
    if options.record:
        options.released.write_text("".join(f"{key}: {facts[key]}\n" for key in sorted(facts)))
    print(f"All {len(facts)} facts of the interface are as recorded.")


if __name__ == "__main__":
    main()
