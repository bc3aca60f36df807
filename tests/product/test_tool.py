# SPDX-License-Identifier: GPL-2.0-only
"""What needs no trunk: make install, and the command that it installs."""

import json
import os
import re
import select
import shlex
import shutil
import socket
import subprocess
import unittest
from pathlib import Path

import pytest

from tbs import util

PREFIX = "/opt/a b&c|d%e"
COMMANDS = ("up", "down", "status", "send", "recv", "bench", "doctor", "env",
            "showconf", "syncconf")
RELEASED_LIMITS = """\
# SPDX-License-Identifier: GPL-2.0-only
# Pools are locked memory. This applies from a member's next login.
@tbstream - memlock unlimited
"""
PROGRAM = """
#include <cerrno>
#include <cstdio>
#include <tbstream.h>
int main()
{
    struct tbstream *tb;
    int ret = tbstream_open("/dev/null", 0, &tb);
    std::puts(tbstream_reason());
    return ret != -ENOTTY;
}
"""


def run(*argv, **env):
    return subprocess.run(argv, capture_output=True, text=True,
                          env=util.environment(env), stdin=subprocess.DEVNULL)


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    global WORK, DESTDIR, ROOT
    util.need_packages(["binutils", "g++", "groff-base"])
    WORK = tmp_path_factory.mktemp("tool")
    DESTDIR = WORK / "it's $(here), \"now\""
    ROOT = Path(f"{DESTDIR}{PREFIX}")
    # An empty cache shows that no kernel tree or QEMU is fetched.
    done = run("make", "-C", util.ROOT, "install", f"PREFIX={PREFIX}",
               f"DESTDIR={DESTDIR}", TBSTREAM_CACHE=str(WORK / "cache"),
               PYTHONPYCACHEPREFIX=str(WORK / "bytecode"),
               PYTHONDONTWRITEBYTECODE="", CFLAGS="-O0")
    assert done.returncode == 0, done.stderr


def tbstream(*args):
    return run(ROOT / "bin/tbstream", *args)


class Install(unittest.TestCase):
    def test_nothing_is_downloaded(self):
        self.assertEqual([path for path in (WORK / "cache").glob("*")
                          if path.name not in ("locks", "logs")], [])

    def test_root_leaves_no_bytecode_in_the_checkout(self):
        self.assertFalse((WORK / "bytecode").exists())

    def test_system_files_are_in_place(self):
        for path in (ROOT / "lib/udev/rules.d/60-tbstream.rules",
                     ROOT / "lib/sysusers.d/tbstream.conf",
                     DESTDIR / "etc/security/limits.d/60-tbstream.conf"):
            self.assertTrue(path.is_file(), path)
        unit = (ROOT / "lib/systemd/system/tbstream@.service").read_text()
        self.assertIn('ExecStart="/opt/a b&c|d%%e/bin/tbstream" up', unit)

    def test_the_limit_is_a_share_unless_it_was_edited(self):
        path = WORK / "limits.conf"
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        path.write_text(RELEASED_LIMITS)
        run(ROOT / "share/tbstream/memlock-limit", "write", path)
        self.assertAlmostEqual(int(path.read_text().split()[-1]) * 1024,
                               total * 3 / 4, delta=4096)
        path.write_text("@tbstream - memlock unlimited\n")
        for verb in "write", "remove":
            run(ROOT / "share/tbstream/memlock-limit", verb, path)
            self.assertIn("unlimited", path.read_text())

    def test_uninstall_leaves_only_the_settings(self):
        copy = Path(shutil.copytree(DESTDIR, WORK / "a copy", symlinks=True))
        (copy / "etc/tbstream/t.conf").touch()
        for status in 0, 2:
            done = run("make", "-C", util.ROOT, "uninstall",
                       f"PREFIX={PREFIX}", f"DESTDIR={copy}")
            self.assertEqual(done.returncode, status, done.stderr)
        self.assertEqual([path.name for path in copy.rglob("*")
                          if not path.is_dir()], ["t.conf"])

    def test_an_impossible_prefix_is_refused(self):
        for prefix in "relative", '/a"b', "/a\nb":
            done = run("sh", util.ROOT / "tools/system/install.sh", "", "", "",
                       PREFIX=prefix, DESTDIR=str(WORK / "refused"))
            self.assertEqual(done.returncode, 2)
            self.assertIn("cannot install to", done.stderr)
        self.assertFalse((WORK / "refused").exists())

    def test_cxx_links_shared_and_static(self):
        (WORK / "root").symlink_to(DESTDIR)
        (WORK / "main.cc").write_text(PROGRAM)
        flags = run("pkg-config", "--cflags", "--libs", "libtbstream",
                    PKG_CONFIG_PATH=str(ROOT / "lib/pkgconfig")).stdout
        flags = [flag.replace(PREFIX, f"{WORK}/root{PREFIX}")
                 for flag in shlex.split(flags)]
        for link, libraries in ([], ROOT / "lib"), (["-static"], WORK):
            done = run("g++", "-std=c++11", "-Wall", "-Wextra", "-pedantic",
                       "-Werror", *link, "-o", WORK / "main",
                       WORK / "main.cc", *flags)
            self.assertEqual(done.returncode, 0, done.stderr)
            done = run(WORK / "main", LD_LIBRARY_PATH=str(libraries))
            self.assertEqual((done.returncode, done.stdout),
                             (0, "/dev/null is not a trunk\n"))

    def test_exactly_the_interface_is_exported_and_versioned(self):
        def symbols(*argv):
            return {line.split()[2] for line in
                    run("nm", "--defined-only", *argv).stdout.splitlines()
                    if " T " in line}

        public = {name for name in symbols(ROOT / "lib/libtbstream.a")
                  if name.startswith("tbstream_")}
        self.assertIn("tbstream_open", public)
        # Which version each has is for test_abi.py to say.
        shared = [re.fullmatch(r"(\w+)@@?TBSTREAM_[\d.]+", symbol) for symbol
                  in symbols("-D", ROOT / "lib/libtbstream.so.1")]
        self.assertNotIn(None, shared)
        self.assertEqual({found[1] for found in shared}, public)

    def test_manual_pages_render_and_cover_the_options(self):
        pages = {}
        for path in (ROOT / "share/man").glob("man*/*"):
            done = run("groff", "-ww", "-man", "-Tascii", "-P-cbou",
                       "-rLL=500n", path)
            self.assertEqual((done.returncode, done.stderr), (0, ""), path)
            pages[path.name] = done.stdout
        self.assertEqual(len(pages), 3)
        for command in COMMANDS:
            for option in re.findall(r"--[a-z-]+",
                                     tbstream(command, "--help").stdout):
                self.assertIn(option, pages["tbstream.1"])

    def test_completion(self):
        (WORK / "a file").touch()
        for words, expected in (
                (["d"], ["down", "doctor"]),
                (["up", "--w"], ["--wait", "--weights"]),
                (["up", "--peer", ""], []),
                (["bench", "--transport", "pool-u"],
                 ["pool-user", "pool-udmabuf"]),
                (["send", "--timeout", "1", "t", f"{WORK}/a"],
                 [f"{WORK}/a file"])):
            done = run("bash", "-c", '''
                . "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                _tbstream "$1"; printf '%s\\n' "${COMPREPLY[@]}"''',
                       ROOT / "share/bash-completion/completions/tbstream",
                       ROOT / "bin/tbstream", *words)
            self.assertEqual(done.stdout.strip().splitlines(), expected)


class Usage(unittest.TestCase):
    def test_help_and_version(self):
        self.assertRegex(tbstream("--version").stdout, r"^tbstream \d+\.\d+")
        for command in COMMANDS:
            self.assertIn(f"  {command} ", tbstream("--help").stdout)
            done = tbstream(command, "--help")
            self.assertEqual(done.returncode, 0)
            self.assertIn(f"Usage: tbstream {command} ", done.stdout)

    def test_mistakes_are_named(self):
        for args, words in (
                ([], "command is missing"), (["sideways"], '"sideways"'),
                (["up"], "name of a trunk"), (["up", "a", "b"], '"b"'),
                (["down", "../stream"], "is no name"),
                (["down", "x" * 32], "is no name"),
                (["up", "a", "--colour"], "--colour"),
                (["up", "a", "--peer"], "needs a value"),
                (["up", "a", "--max-rails=9"], "from 1 to 8"),
                (["up", "a", "--wait=soon"], "seconds"),
                (["send", "a", "--timeout=nan"], "seconds"),
                (["bench"], "name of a trunk"),
                (["bench", "a", "--size=1T"], '"1T"'),
                (["bench", "a", "--size=-1"], '"-1"'),
                (["bench", "a", "--transport=tcp"], "--listen"),
                (["bench", "a", "--workload=idle"], '"idle"')):
            with self.subTest(args):
                done = tbstream(*args)
                self.assertEqual((done.returncode, done.stdout), (2, ""))
                self.assertIn(words, done.stderr)

    def test_bad_files_are_named_and_left_alone(self):
        name = f"absent-{os.getpid()}"
        (WORK / "kept").write_text("old")
        (WORK / "dangling").symlink_to("nowhere")
        for args, status, words in (
                (["send", name, WORK / "missing"], 1, "No such file"),
                (["send", name, WORK], 1, "is a directory"),
                (["recv", name, WORK], 1, "Is a directory"),
                (["recv", name, WORK / "missing/file"], 1, "No such file"),
                (["recv", name, WORK / "dangling"], 1, "link to nothing"),
                (["recv", name, WORK / "kept"], 3, "tbstream: "),
                (["recv", name, WORK / "kept", "--no-clobber"], 1, "is kept"),
                (["send", name, "a\x1b[2J\nb"], 1, r"a\x1b[2J\x0ab"),
                (["bench", "--stream", WORK / "missing"], 1, "No such file"),
                (["bench", "--stream", WORK / "kept"], 2, "not a stream")):
            with self.subTest(args):
                done = tbstream(*args)
                self.assertEqual(done.returncode, status)
                self.assertIn(words, done.stderr)
        self.assertEqual((WORK / "kept").read_text(), "old")
        self.assertEqual(list(WORK.glob(".tbstream*")), [])

    def test_json_is_valid_without_hardware(self):
        self.assertIn("cables",
                      json.loads(tbstream("status", "--json").stdout))
        self.assertTrue(json.loads(tbstream("doctor", "--json").stdout)
                        ["findings"])


class Bench(unittest.TestCase):
    """Two benchmarks on this machine, with a relay between them."""

    def relay(self, damaged_byte):
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(60)
            argv = [ROOT / "bin/tbstream", "bench", "--workload=one-way",
                    "--size=100000", "--amount=1M", "--pool-size=1M", "--json",
                    f"--connect=127.0.0.1:{server.getsockname()[1]}"]
            children, ends = [], []
            for role in "ab":
                children.append(subprocess.Popen(
                    [*argv, f"--role={role}"], stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT, text=True))
                self.addCleanup(children[-1].kill)
                ends.append(self.enterContext(server.accept()[0]))

        position, open_ends = 0, list(ends)
        while open_ends:
            for end in select.select(open_ends, [], [])[0]:
                data = bytearray(end.recv(1 << 16))
                if not data:
                    open_ends.remove(end)
                if end is ends[0]:
                    if 0 <= damaged_byte - position < len(data):
                        data[damaged_byte - position] ^= 1
                    position += len(data)
                ends[end is ends[0]].sendall(data)
        return [(child.communicate()[0], child.returncode)
                for child in children]

    def test_intact_data_is_measured(self):
        (a, status_a), (b, status_b) = self.relay(-1)
        self.assertEqual((status_a, status_b), (0, 0), a + b)
        self.assertEqual(json.loads(a)["results"][0]["sent_bytes"], 1100000)
        self.assertEqual(json.loads(b)["results"][0]["received_bytes"],
                         1100000)

    def test_one_wrong_bit_fails_both(self):
        for output, status in self.relay(1200000):
            self.assertEqual(status, 8, output)
            self.assertIn("damaged data", output)


class Config(unittest.TestCase):
    PLAIN = "peer = halo2\nall_rings = 1\nmax_rails = 3\nweights = 2 2 1\n"

    def read(self, data, *options):
        path = WORK / "t.conf"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return tbstream("up", "t", "--check", "--config", path, *options)

    def test_every_spelling_reads_the_same(self):
        plain = self.PLAIN
        for data in (
                plain, plain.rstrip(), plain.upper(), plain * 2,
                plain.replace("\n", "\r\n"), plain.replace("\n", "\r"),
                plain.encode("utf-8-sig"), plain.encode("utf-16"),
                ("\ufeff" + plain).encode("utf-16-be"),
                plain.replace(" = ", "="), plain.replace(" =", ":"),
                plain.replace(" ", " \t "), plain.replace(" ", "\u00a0"),
                plain.replace("_", "-"), plain.replace("\n", " # why\n\n  "),
                plain.replace("= 1", "= Yes"), plain.replace("2 2 ", "2,2, "),
                plain.replace("= 3", "= 003"), "; note\n" + plain,
                *(re.sub("= (.*)", rf"= {left}\1{right} ; why", plain)
                  for left, right in ('""', "''", "\u201c\u201d"))):
            with self.subTest(data):
                done = self.read(data)
                self.assertEqual((done.returncode, done.stdout, done.stderr),
                                 (0, plain, ""))

    def test_addresses_add_up(self):
        both = "shared = 1\naddress = 192.0.2.1/24 2001:db8::1/64\n"
        for data in (both, both.upper() * 2, both.replace("/24 ", "/24,"),
                     both.replace("/24 ", "/24\r\naddress: "),
                     both.replace("::", ":0:0::")):
            with self.subTest(data):
                self.assertEqual(self.read(data).stdout, both)

    def test_a_doubtful_address_is_refused(self):
        for value in ("192.0.2.1", "192.0.2.1/33", "192.0.2/24", "-h/24",
                      "192.0.2.010/24", "192.0.2.1/255.255.255.0", "::1/129"):
            with self.subTest(value):
                done = self.read(f"shared = yes\naddress = {value}")
                self.assertEqual(done.returncode, 2)
                self.assertIn("t.conf:2: address takes", done.stderr)
        self.assertIn("only a shared trunk",
                      self.read("address = 192.0.2.1/24").stderr)

    def test_a_comment_that_cuts_a_name_is_pointed_out(self):
        done = self.read("peer = halo#2")
        self.assertEqual(done.stdout, "peer = halo\n")
        self.assertIn('t.conf:1: "#" starts a comment', done.stderr)
        self.assertEqual(self.read('peer = "halo#2"').stdout,
                         "peer = halo#2\n")

    def test_options_override_the_file(self):
        self.assertEqual(self.read(self.PLAIN, "--all-rings=no").stdout,
                         self.PLAIN.replace("= 1", "= 0"))

    def test_every_bad_line_is_named(self):
        lines = {"colour = red": 'unknown key "colour"',
                 "max_rails = 9": 'max_rails takes a whole number from 1 to 8,'
                                  ' not "9"',
                 "ring_size = 1,024": 'not "1,024"',
                 "throttling = -1": 'not "-1"',
                 "credits = maybe": "yes or no",
                 "credits =": "yes or no",
                 "weights = 1 0": 'not "1 0"',
                 "weights = 1;2": 'not "1;2"',
                 'peer = "a': "quotes",
                 "peer = \x1b[2J": r'not "\x1b[2J"',
                 "peer = other": 'set to "halo2"',
                 "[trunk]": "expected KEY = VALUE"}
        done = self.read("\r\n".join(["peer = halo2", *lines]))
        self.assertEqual((done.returncode, done.stdout), (2, ""))
        errors = done.stderr.splitlines()
        self.assertEqual(len(errors), len(lines))
        for number, (error, words) in enumerate(zip(errors, lines.values())):
            self.assertIn(f"t.conf:{number + 2}: ", error)
            self.assertIn(words, error)

    def test_what_is_no_text_is_refused(self):
        for data in b"peer = a\0b\n", b"#" * 70000, b"\xff\xfea":
            self.assertEqual(self.read(data).returncode, 2)
        self.assertEqual(tbstream("up", "t", "--check", "--config",
                                  WORK / "missing").returncode, 2)
