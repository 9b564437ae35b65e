#!/usr/bin/env python3
"""Writes hot-code.ld: the functions that everyday work runs, for the linker to put side by side.

Linux maps a program's code in blocks of 64 KiB or more, so a few scattered functions bring in most of it.
Run this as root on x86-64 Linux before a release. A stale list costs only memory and start-up time.
"""

import ctypes
import itertools
import json
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
# Groups of `cargo bench`. What the first needs lies together, then what the next adds.
WORKLOADS = ["everyday add", "everyday agent", "everyday queue", "everyday chat", "everyday task"]
MAP_LINE = r"(?m)^ *(\w+) +\w+ +(\w+) +\d+ +(\S+):\((\.text\.\S+)\)$"
BREAKPOINT = 0xCC
PTRACE_PEEKUSER, PTRACE_POKEUSER, PTRACE_CONT, PTRACE_SEIZE = 3, 6, 7, 0x4206
FOLLOW_ALL_AND_KILL_AT_EXIT, ALL_THREADS = 0x10001E, 0x40000000
INSTRUCTION_POINTER = 16 * 8
# A pattern may bring in this many bytes for each that is run. More makes the list shorter and longer-lived.
SLACK = 1.5

ptrace = ctypes.CDLL(None).ptrace
ptrace.restype, ptrace.argtypes = ctypes.c_long, [ctypes.c_long] * 4


class Function(NamedTuple):
    files: str  # a pattern for the objects of the crate that holds it
    section: str
    offset: int  # in the file
    size: int


def functions(binary: Path, link_map: Path) -> list[Function]:
    headers = subprocess.check_output(["readelf", "--segments", "--wide", binary], text=True)
    offset, address = next(line.split()[1:3] for line in headers.splitlines() if " R E " in line)
    shift, found = int(address, 16) - int(offset, 16), []
    for start, size, file, section in re.findall(MAP_LINE, link_map.read_text()):
        crate = re.search(r"\.(\w+)\.\w+-cgu", file)
        # Hashes differ from build to build.
        name = re.sub(r"(17h)[0-9a-f]{16}E.*|\.llvm\..*", r"\1", section)
        found.append(Function(f"*.{crate[1]}.*" if crate else "*", name, int(start, 16) - shift, int(size, 16)))
    return sorted(function for function in found if function.size)


def file_offset(pid: int, address: int) -> int:
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            return address - start + int(line.split()[2], 16)
    raise LookupError(f"nothing is mapped at {address:#x}")


def trace(command: list[str], original: bytes) -> set[int]:
    """Runs the command and all that it starts, mending each breakpoint at its first hit. Returns their offsets."""
    child = subprocess.Popen(["sh", "-c", 'read -r _; exec "$@"', "sh", *command], stdin=subprocess.PIPE)
    ptrace(PTRACE_SEIZE, child.pid, 0, FOLLOW_ALL_AND_KILL_AT_EXIT)
    assert child.stdin
    child.stdin.close()
    hit: set[int] = set()
    while True:
        pid, status = os.waitpid(-1, ALL_THREADS)
        if not os.WIFSTOPPED(status):
            if pid == child.pid:
                assert status == 0, "the workload failed"
                return hit
            continue
        deliver = 0 if status >> 16 else os.WSTOPSIG(status)
        if deliver == signal.SIGTRAP:
            address = ptrace(PTRACE_PEEKUSER, pid, INSTRUCTION_POINTER, 0) - 1
            try:
                offset = file_offset(pid, address)
                with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
                    os.pwrite(memory.fileno(), original[offset : offset + 1], address)
            except (OSError, LookupError):  # it was killed meanwhile
                continue
            hit.add(offset)
            ptrace(PTRACE_POKEUSER, pid, INSTRUCTION_POINTER, address)
            deliver = 0
        ptrace(PTRACE_CONT, pid, 0, deliver)


def cover(group: list[Function], hit: set[int], length: int = 0) -> list[str]:
    """The shortest starts of section names that take in what was hit and little else."""
    hot, total = sum(one.size for one in group if one.offset in hit), sum(one.size for one in group)
    if hot == 0:
        return []
    first, last = group[0].section, group[-1].section
    if total <= SLACK * hot or first == last:
        return [first[: max(length, len(".text."))]]
    length = len(os.path.commonprefix([first, last])) + 1
    parts = itertools.groupby(group, lambda one: one.section[:length])
    return [start for _, part in parts for start in cover(list(part), hit, length)]


def rules(known: list[Function], hit: set[int]) -> Iterator[str]:
    for files, group in itertools.groupby(known, lambda one: one.files):
        if starts := cover(list(group), hit):
            yield "".join([f"{files}(\n", *(f"{start}*\n" for start in starts), ")\n"])


def write_list(binary: Path, link_map: Path, bench: str) -> None:
    original, known = binary.read_bytes(), functions(binary, link_map)
    marked, copy = bytearray(original), link_map.with_name("marked")
    for function in known:
        marked[function.offset] = BREAKPOINT
    copy.write_bytes(marked)
    copy.chmod(0o755)
    lines = ["/* Generated by hot_code.py. */\nSECTIONS { .text.hot : {\n"]
    for workload in WORKLOADS:
        hit = trace(["env", f"MIDWATCH_BINARY={copy}", bench, workload], original)
        lines += rules(known, hit)
        known = [function for function in known if function.offset not in hit]
    (ROOT / "scripts/hot-code.ld").write_text("".join(lines) + "} } INSERT BEFORE .text;\n")


def built(name: str, command: str, *arguments: str) -> str:
    """The program of that name, as this cargo command makes it."""
    lines = subprocess.check_output(["cargo", command, "--message-format=json", *arguments], cwd=ROOT).splitlines()
    made = (message for message in map(json.loads, lines) if message.get("executable"))
    return next(str(message["executable"]) for message in made if message["target"]["name"] == name)


if __name__ == "__main__":
    link_map = ROOT / "target/midwatch.map"
    option = f"-Clink-arg=-Wl,--no-demangle,-Map={link_map}"
    binary = built("midwatch", "rustc", "--release", "--bin=midwatch", "--", option)
    write_list(Path(binary), link_map, built("figures", "test", "--bench=figures", "--no-run"))
