# SPDX-License-Identifier: GPL-2.0-only
"""The life of the packages on Debian 13, for scripts/test-packages.

Each step works on the root that the one before has left. Packages are
installed in a chroot, which is much faster than a guest.
"""

import os
import random
import re
import shutil
import subprocess
import unittest
from pathlib import Path

import pytest

from tbs import util
from tbs.build import initramfs, kernel, qemu
from tbs.dist import archive, deb, debian_root, modules
from tbs.vm import pair, pair_machine, pair_options

HERE = Path(__file__).resolve().parent
SOURCE = f"/usr/src/tbstream-{modules.version()}"
PACKAGES = "tbstream tbstream-dkms libtbstream1 libtbstream-dev"
APT = "apt-get --yes --no-install-recommends"
MOKUTIL = """#!/bin/sh
case $1 in
--sb-state) echo SecureBoot enabled ;;
--import) cp "$2" /tmp/pending ;;
*) ! cmp -s "$2" /tmp/pending ||
    echo "$2 is already in the enrollment request" ;;
esac
"""
BOOT = ("root=machine rootfstype=9p ro rootflags=trans=virtio,cache=loose,"
        "msize=512000 systemd.unit=pair.service systemd.log_target=console "
        "systemd.show_status=0 systemd.default_standard_output=null "
        "systemd.default_timeout_start_sec=0 cryptomgr.notests nokaslr "
        "init_on_alloc=0 lsm=lockdown udev.children_max=2 "
        "udev.event_timeout=1800")


@pytest.mark.needs("qemu", "linux")
@pytest.mark.timeout(3600)
class Trixie(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def open_root(self, request):
        self.work = request.config.getoption("work")
        self.root = debian_root.Root(self.work / "root")
        if not self.root.path.exists():
            debian_root.build().copy(self.root.path)
        self.running = self.root.release("running")

    def at(self, path):
        return self.root.path / path.lstrip("/")

    def sh(self, script, status=0, outside=()):
        done = subprocess.run(
            [*outside, *self.root.command("bash", "-ec", script)], text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT, env=util.environment())
        with (self.work / "log").open("a") as log:
            log.write(f"$ {script}\n{done.stdout}")
        self.assertEqual(done.returncode, status, f"{script}\n{done.stdout}")
        # A pipe hides the status of such a tool.
        self.assertNotRegex(done.stdout, r"(?m)^(sed|grep|sort|cut|tr): ")
        return done.stdout

    def check_modules(self, release, ours, image=None):
        """Look at what modprobe would load, before and after the initramfs."""
        names = ["thunderbolt", "thunderbolt_net"]
        unpack = f"lsinitrd --unpack {image}" if image \
            else f"unmkinitramfs /boot/initrd.img-{release} ."
        self.sh(f"cd /tmp; rm -rf image; mkdir image; cd image; {unpack}")
        for name in names:
            path = self.sh(f"modinfo -k {release} -n {name}").strip()
            self.assertEqual("/kernel/" not in path, ours, path)
            self.sh(f"cmp <(xzcat -f {path}) "
                    f"<(xzcat -f $(find /tmp/image -name '{name}.ko*'))")

    def check_pristine(self, release):
        self.assertEqual(self.sh(f"dpkg --verify linux-modules-{release}"), "")
        self.assertEqual(self.sh(
            f"find /lib/modules/{release} -name 'thunderbolt*.ko*' "
            "-not -path '*/kernel/*'"), "")

    def boot(self, script, hosts, *options):
        guest = initramfs.build().parent
        shutil.copy(guest / "init", self.at("/usr/local"))
        shutil.copy(guest / "bin/pair-barrier", self.at("/usr/local/bin"))
        shutil.copy(HERE / "package/pair.service",
                    self.at("/etc/systemd/system"))
        shutil.copytree(HERE / "package", self.at("/usr/local/tests"),
                        dirs_exist_ok=True)
        image = self.at(f"/boot/vmlinuz-{self.running}")
        parts = pair_machine.Parts(
            qemu.build(), self.at(f"/boot/initrd.img-{self.running}"),
            {"patched": kernel.Kernel("patched", self.running, image, image,
                                      self.root.path)}, None, self.root.path)
        os.chdir("/")
        self.assertEqual(pair.run(pair_options.parse([
            "--modules=", "--timeout=1800", f"--append={BOOT}",
            f"--logs={self.work}/{script}", *options,
            *[f"bash /usr/local/tests/{script}.sh"] * hosts]), parts), 0)

    def test_1_lintian(self):
        util.need_packages(["lintian"])
        util.step("Running lintian", ["lintian", "--allow-root",
                                      "--fail-on=error,warning", *deb.build()])

    def test_2_install(self):
        self.check_modules(self.running, ours=False)
        self.sh("mkdir -p /var/local/stock; cp $(find /lib/modules -name "
                "'thunderbolt*.ko*') /var/local/stock")
        for path in deb.build():
            shutil.copy(path, self.at("/var/local"))

        # The model has no UEFI, so this stands in for mokutil.
        fake = self.at("/usr/bin/mokutil")
        fake.write_text(MOKUTIL)
        fake.chmod(0o755)
        try:
            self.assertIn("mokutil --import /var/lib/dkms/mok.pub",
                          self.sh(f"{APT} install /var/local/*.deb"))
            self.check_modules(self.running, ours=False)
            self.assertIn("--import /var/lib/shim-signed/mok/MOK.der", self.sh(
                "echo ID_LIKE=ubuntu >>/etc/os-release; "
                f"{SOURCE}/manage install || :; "
                "sed -i --follow-symlinks /ubuntu/d /etc/os-release"))
            self.sh("mokutil --import /var/lib/dkms/mok.pub; "
                    f"{SOURCE}/manage install")
        finally:
            fake.unlink()
        self.check_modules(self.running, ours=True)
        self.assertIn("DKMS", self.sh(
            f"modinfo -k {self.running} -F signer thunderbolt_stream"))

    def test_3_boot_and_send(self):
        self.at("/var/local/payload").write_bytes(
            random.Random(1).randbytes(20_000_003))
        self.boot("installed", 2, "--expect-log=Unknown symbol")

    def test_4_key_not_enrolled(self):
        self.boot("unenrolled", 1, "--append=module.sig_enforce=1")

    def test_5_unsupported_kernel(self):
        release = self.root.release("unsupported")
        both = f"linux-image-{release} linux-headers-{release}"
        self.assertIn(f"Linux {release} is not 7.1, 7.2 or 7.3",
                      self.sh(f"{APT} install {both}"))
        self.assertTrue(self.at(f"/boot/initrd.img-{release}").exists())
        self.sh(f"{APT} purge {both}")

    def test_6_kernel_upgrade(self):
        release = self.root.release("newer")
        header, = self.at("/var/lib/tbstream").glob("*/exports.h")
        good = header.read_bytes()
        header.write_bytes(b"#error This kernel has changed too much.\n")
        try:
            self.assertIn("could not be built", self.sh(
                f"{APT} install linux-image-{release} "
                f"linux-headers-{release}"))
        finally:
            header.write_bytes(good)
        self.check_modules(release, ours=False)
        # Now the headers come after the kernel has got its initramfs.
        self.sh(f"dpkg-reconfigure linux-headers-{release}")
        self.check_modules(release, ours=True)

        # A version that does not build leaves the working one in its place.
        self.assertIn("could not be built", self.sh(
            f"cp -r {SOURCE} /tmp/next; cd /tmp/next; echo '#error' >exports.h"
            "; sed -i 's/^PACKAGE_VERSION=\"/&9/' dkms.conf; "
            f"./manage install {release}", status=1))
        self.check_modules(release, ours=True)
        # The kernel's own files are back, and ours are gone.
        self.sh(f"{APT} reinstall linux-modules-{release}; "
                f"rm /lib/modules/{release}/updates/dkms/thunderbolt.ko*; "
                f"depmod {release}; {SOURCE}/manage install")
        self.check_modules(release, ours=True)

    def test_7_remove(self):
        self.sh(f"{APT} remove {PACKAGES}")
        self.assertEqual(self.sh("dkms status"), "")
        for release in os.listdir(self.at("/lib/modules")):
            self.check_modules(release, ours=False)
            self.check_pristine(release)
        # Until a purge, the hooks are still there.
        self.assertEqual(self.sh(
            f"/etc/kernel/postinst.d/dkms-tbstream {self.running}"), "")
        self.sh(f"{APT} purge tbstream tbstream-dkms")
        self.assertEqual(self.sh("find /etc /usr/src -name '*tbstream*'"), "")

    def test_8_boot_stock(self):
        self.boot("removed", 2)

    def test_9_without_debians_tools(self):
        """The root is dressed up as Fedora, with dracut and no apt or dpkg."""
        release = self.running
        image = f"/boot/initramfs-{release}.img"
        self.sh(f"{APT} purge '?name(^linux-.*-7\\.[3-9])'")
        shutil.unpack_archive(archive.build(), self.at("/root"))
        hidden = [path for pattern in ("apt*", "dpkg*", "*initramfs*")
                  for path in self.at("/usr").glob(f"*bin/{pattern}")]
        for path in hidden:
            path.rename(path.with_name(f"hidden-{path.name}"))
        self.at("/etc/os-release").unlink()
        self.at("/etc/os-release").write_text("ID=fedora\n")
        self.at("/etc/dracut.conf.d").mkdir(exist_ok=True)
        self.at("/etc/dracut.conf.d/model.conf").write_text(
            'hostonly=no\ncompress=cat\ndracutmodules="base kernel-modules"\n'
            'drivers="thunderbolt thunderbolt_net"\n')
        self.sh(f"rm -f /boot/initrd.img-*; dracut --force {image} {release}")

        def make(target):
            return self.sh(f"make -C /root/tbstream-* {target}")

        try:
            self.assertIsNone(re.search("not found", make("dkms-install")))
            self.check_modules(release, ours=True, image=image)
            self.assertIsNone(re.search("not found", make("dkms-uninstall")))
            self.check_modules(release, ours=False, image=image)
        finally:
            for path in hidden:
                path.with_name(f"hidden-{path.name}").rename(path)
        self.check_pristine(release)
        self.assertEqual(self.sh(
            "dkms status; find /etc /usr/src -name '*tbstream*'"), "")
