"""A class's parameters, as people write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.api import parameters
from moorage.api.capacity import PoolCapacity, most_rounded
from moorage.api.parameters import FSTYPE, MIN_FILESYSTEM_BYTES
from moorage.host import mkfs
from moorage.util.errors import Invalid
from moorage.util.quantity import GiB, MiB


def test_class_parameters_have_defaults():
    chosen = parameters.Parameters("default", "ext4", "prefer-source", 0o2777, None, "")
    assert parameters.parse({}) == chosen


@pytest.mark.parametrize("key", ["fsType", "fstype", FSTYPE])
def test_other_drivers_keys_name_the_filesystem_too(key):
    assert parameters.parse({key: "XFS\n"}).filesystem == "xfs"
    assert parameters.parse({FSTYPE: "xfs", key: "xfs"}).filesystem == "xfs"


@pytest.mark.parametrize("text", ["770", "0770", "0o770", "00770", " 0770\n"])
def test_a_mode_is_octal_however_it_is_written(text):
    assert parameters.parse({"rootMode": text}).root_mode == 0o770


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"fsType": "xfs", FSTYPE: "ext4"}, "fstype: ext4 and fsType: xfs disagree"),
        ({"fstype": "zfs"}, "fstype can't be 'zfs'"),
        ({"rootMode": "rwx"}, "octal digits"),
        ({"rootMode": "888"}, "octal digits"),
        ({"rootMode": "17777"}, "octal digits"),
        ({"sectorSize": "1024"}, '"512" or "4096"'),
        ({"mkfsParams": "-i 4096"}, "mkfsOptions"),
        ({"mkfsOptions": "-i"}, "-i needs a value"),
        ({"mkfsOptions": "-L 'it"}, "quote"),
        ({"mkfsOptions": "-i 4096 " * 40}, "256 characters"),
        ({"mkfsOptions": "-i 4096", "fsType": "xfs"}, "doesn't suit xfs"),
    ],
)
def test_a_wrong_parameter_is_named(wrong, words):
    with pytest.raises(Invalid) as caught:
        parameters.parse(wrong)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("filesystem", "options", "named"),
    [
        ("ext4", "-d /etc", "-d"),
        ("ext4", "-z/etc/passwd", "-z/etc/passwd"),
        ("ext4", "-J size=4,device=/dev/sda", "-J device=/dev/sda"),
        ("ext4", "-i 4096 /dev/sda", "/dev/sda"),
        ("ext4", "-qd /etc", "-qd"),
        ("ext4", "-L -d /etc", "-L -d"),
        ("ext4", "-E stride=4,discard", "-E discard"),
        ("ext4", "-E offset=4096", "-E offset=4096"),
        ("ext4", "-O ^has_journal", "-O ^has_journal"),
        ("ext4", "-O orphan_file", "-O orphan_file"),
        ("ext4", "-O 'dir_index mmp'", "-O dir_index mmp"),
        ("ext4", "-b 1024", "-b 1024"),
        ("ext4", "-n", "-n"),
        ("ext4", "-i 4096; reboot", "-i 4096;"),
        ("ext4", "-i $(id)", "-i $(id)"),
        ("xfs", "-l logdev=/dev/sda", "-l logdev=/dev/sda"),
        ("xfs", "-d name=/dev/sda", "-d name=/dev/sda"),
        ("xfs", "-d size=1g", "-d size=1g"),
        ("xfs", "-p /etc/proto", "-p"),
        ("xfs", "-i nrext64=1", "-i nrext64=1"),
        ("btrfs", "--rootdir=/etc", "--rootdir=/etc"),
        ("btrfs", "--csum xxhash", "--csum"),
        ("btrfs", "-O zoned", "-O zoned"),
    ],
)
def test_an_option_that_could_do_harm_is_refused_by_name(filesystem, options, named):
    with pytest.raises(Invalid) as caught:
        parameters.parse({"fsType": filesystem, "mkfsOptions": options})
    assert f"{named!r} is not allowed" in str(caught.value)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("-E stride=16, stripe_width=64", "no space after a comma"),
        ("-i 4O96", "-i takes a number"),
        ("-b 1024", "-b takes only 4096 or 4k"),
    ],
)
def test_a_mistyped_mkfs_option_gets_its_cause(typed, advice):
    with pytest.raises(Invalid, match=advice):
        parameters.parse({"mkfsOptions": typed})


def test_a_capabilitys_filesystem_decides_which_options_suit():
    assert parameters.parse({"mkfsOptions": "-i size=1024"}, "xfs").filesystem == "xfs"


def test_a_classs_options_join_moorages_own_and_each_flag_comes_once():
    def line(filesystem, options):
        return " ".join(mkfs.arguments(filesystem, (6, 0), zeroed=True, given=options))

    ext4 = line("ext4", "-m1 -E stride=4\n-O ^huge_file")
    assert "-m 1 " in ext4
    assert "-E nodiscard,assume_storage_prezeroed=1,stride=4" in ext4
    assert ",^huge_file," in ext4
    xfs = line("xfs", "-f -m reflink=0 -i size=1024")
    assert (xfs.count("-f"), xfs.count("-m"), xfs.count("reflink")) == (1, 1, 1)
    assert "-i nrext64=0,size=1024" in xfs
    assert line("btrfs", "--metadata=single --nodesize 32k").endswith("-m single -n 32k")


@given(
    st.integers(1, 8 * GiB),
    st.sampled_from([None, *MIN_FILESYSTEM_BYTES]),
    st.sampled_from([MiB, 4 * MiB, 32 * MiB]),
)
def test_no_pool_makes_more_of_a_request_than_a_restore_allows_for(size, filesystem, unit):
    assert PoolCapacity(unit=unit).cost(size, filesystem) <= most_rounded(size, filesystem, unit)
    assert most_rounded(size, filesystem, unit) < max(size, 300 * MiB) + unit
