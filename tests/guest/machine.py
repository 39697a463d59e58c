"""A QEMU guest with the distribution's kernel, for what the machine that runs the tests may lack.

It is emulated in software, has no network but loopback, and can't change the host's files.
"""

import contextlib
import functools
import lzma
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from moorage.util.quantity import GiB
from tests.support.disks import run

HERE = Path(__file__).parent
CHECKOUT = HERE.parent.parent
EXCHANGE = Path("/run/exchange")  # in the guest; the one directory that both can write to
# Named by their serial numbers. They keep their contents from one boot to the next.
DISKS = ("thick", "thin", "disk-seen-late", "xfs", "disk")

_MODULES_TO_REACH_THE_ROOT = ("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "overlay")
# With fixed addresses, QEMU translates a program once instead of at every start.
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 norandmaps mitigations=off cryptomgr.notests init_on_alloc=0 "
    "tsc=reliable clocksource=tsc audit=0 apparmor=0 nowatchdog loop.max_loop=0 "
    "rcupdate.rcu_expedited=1 randomize_kstack_offset=off"
)
_ENVIRONMENT = ("PATH", "MOORAGE_FAULTS")
_SILENT_SECONDS = 1800
# The guest can use only one core and has the longest run, so it goes before the other tests.
_NICENESS = "-3"


class Machine:
    def __init__(self, home):
        self.home = home
        self.exchange = home / "exchange"
        self.console = home / "console.log"
        self._process = None
        self._stopped = False
        # A copy, since pytest changes the real one meanwhile, and an exec then fails with EFAULT.
        self._environment = dict(os.environ)
        self._run = functools.partial(run, env=self._environment)

    def assemble(self):
        self.packages = Path(self._run(CHECKOUT / "scripts/unpack-guest").strip())
        (self.kernel,) = self.packages.glob("boot/vmlinuz-*")
        self.exchange.mkdir()
        shutil.copy(HERE / "start", self.exchange)
        self._make_initramfs()
        for name in ("scratch", *DISKS):
            (self.home / name).touch()
            os.truncate(self.home / name, 64 * GiB if name == "scratch" else GiB)

    def boot(self, number, command):
        """Return when the command has ended. The second boot has udev, and its disks reversed."""
        passed_on = (f"{key}={os.environ[key]}" for key in _ENVIRONMENT if key in os.environ)
        words = ["env", *passed_on, *command]
        script = f"cd {shlex.quote(str(CHECKOUT))} && {shlex.join(map(str, words))}\n"
        (self.exchange / "command").write_text(script)
        self._run(
            "mkfs.ext4", "-qF", "-O", "^has_journal", "-T", "largefile", self.home / "scratch"
        )
        qemu = [
            *("qemu-system-x86_64", "-accel", "tcg", "-smp", "1", "-m", "1536", "-no-reboot"),
            *("-nodefaults", "-display", "none", "-nic", "none", "-serial", "stdio"),
            *("-kernel", self.kernel, "-initrd", "initramfs"),
            *("-append", f"{_KERNEL_OPTIONS} MOORAGE_GUEST_BOOT={number}"),
            *_share("host", "/", "readonly=on,multidevs=remap"),
            *_share("packages", self.packages, "readonly=on"),
            *_share("exchange", "exchange", "multidevs=remap"),
        ]
        for name in ("scratch", *(DISKS if number == 1 else reversed(DISKS))):
            qemu += ["-drive", f"id={name},file={name},if=none,format=raw,cache=unsafe,discard=on"]
            qemu += ["-device", f"virtio-blk-pci,drive={name},serial={name}"]
        with self.console.open("ab") as console:
            self._process = subprocess.Popen(
                ["nice", "-n", _NICENESS, "setpriv", "--pdeathsig=KILL", *qemu],
                cwd=self.home,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        try:
            with contextlib.suppress(OSError):  # some kernels share the cores out by session
                Path(f"/proc/{self._process.pid}/autogroup").write_text(_NICENESS)
            while self._process.poll() is None and not self._stopped and self._is_talking():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
        finally:
            self._process.kill()
            self._process.wait()

    def _is_talking(self):
        return time.time() - self.console.stat().st_mtime < _SILENT_SECONDS

    def stop(self):
        self._stopped = True
        if self._process:
            self._process.kill()

    def _make_initramfs(self):
        root, busybox = self.home / "initramfs.d", self.packages / "usr/bin/busybox"
        for name in ("bin", "modules"):
            (root / name).mkdir(parents=True)
        shutil.copy(busybox, root / "bin")
        shutil.copy(HERE / "init", root)
        (root / "init").chmod(0o755)
        version = self.kernel.name.removeprefix("vmlinuz-")
        steps = self._run(
            *("modprobe", "--dirname", self.packages, "--set-version", version),
            *("--all", "--show-depends", *_MODULES_TO_REACH_THE_ROOT),
        )
        files = [line.split()[1] for line in steps.splitlines() if line.startswith("insmod")]
        for place, file in enumerate(dict.fromkeys(files)):
            (root / "modules" / f"{place:02}.ko").write_bytes(self._uncompressed(Path(file)))
        listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        archive = self.home / "initramfs"
        self._run(busybox, "cpio", "-o", "-H", "newc", "-F", archive, input=listing, cwd=root)

    def _uncompressed(self, module):
        if module.suffix == ".zst":
            return subprocess.check_output(["zstd", "-dc", module], env=self._environment)
        content = module.read_bytes()
        return lzma.decompress(content) if module.suffix == ".xz" else content


def disk(name):
    """In the guest, the device that this disk is today."""
    serials = Path("/sys/block").glob("vd*/serial")
    return next(Path("/dev", path.parent.name) for path in serials if path.read_text() == name)


def _share(tag, path, options):
    path = str(path).replace(",", ",,")
    return "-virtfs", f"local,mount_tag={tag},path={path},security_model=none,{options}"
