import pytest

from moorage.backends.kinds import KINDS
from moorage.pools import pools_file
from moorage.util.errors import Invalid
from moorage.util.quantity import GiB

PLAIN = "pools:\n  - name: default\n    type: file\n    path: /data\n    size: 20Gi\n"


def parse(content):
    return pools_file.parse(content, KINDS)


def one_pool(**fields):
    fields = {"name": "a", "type": "file", "path": "/data", **fields}
    pairs = ", ".join(f"{key}: {value}" for key, value in fields.items() if value is not None)
    return f"pools: [{{{pairs}}}]"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.rstrip().encode(),
        f"# pools\n---\n{PLAIN}\n\n---\n".encode(),
        PLAIN.replace("/data", "'/data/'").encode(),
        f"{PLAIN}    overcommit:\n".encode(),
        b'{"pools": [{"name": "default", "type": "file", "path": "/data", "size": 21474836480}]}',
    ],
)
def test_it_reads_the_same_however_it_was_saved(content):
    assert parse(content) == parse(PLAIN.encode())


@pytest.mark.parametrize(
    ("text", "size"),
    [
        *((text, 20 * GiB) for text in ("20Gi", "20 Gi", "20GiB", "20480Mi", "21474836480")),
        ("2.147483648e+10", 20 * GiB),
        ("021474836480", 20 * GiB),
        ("20G", 20 * 10**9),
        ("1.5Gi", 3 * GiB // 2),
    ],
)
def test_sizes(text, size):
    assert parse(one_pool(size=text).encode())[0].size == size


def test_words_that_yaml_would_convert_stay_as_typed():
    (pool,) = parse(one_pool(name="no", nodeSelector="{ssd: true, rack: 010}").encode())
    assert (pool.name, pool.node_selector) == ("no", {"ssd": "true", "rack": "010"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["needs a list named pools"]),
        ("pool: []", ["pool:", "Did you mean pools?"]),
        ("pools: {name: a}", ["pools:", "must be a list"]),
        ("pools:\n\t- name: a", ["Line 2", "not tabs"]),
        (f"{PLAIN}    size: 1Gi\n", ["Line 6", "size is given twice"]),
        (f"{PLAIN}---\n{PLAIN}", ["several YAML documents"]),
        (one_pool(type="fiel"), ["pools[0].type", "Did you mean file?"]),
        (one_pool(type=None), ["pools[0].type", "missing"]),
        (one_pool(path=None), ["pools[0].path", "missing"]),
        (one_pool(path="data"), ["pools[0].path", "absolute path"]),
        (one_pool(path="/a/.."), ["pools[0].path", "absolute path"]),
        (one_pool(sise="1Gi"), ["pools[0].sise", "Did you mean size?"]),
        (one_pool(name="Fast"), ["pools[0].name", "lower-case"]),
        (one_pool(size="20GB"), ["pools[0].size", "like 20Gi, 20G"]),
        (one_pool(size="-1Gi"), ["pools[0].size", "like 20Gi"]),
        (one_pool(size="500m"), ["pools[0].size", "with a unit"]),
        (one_pool(size="20"), ["pools[0].size", "20 bytes"]),
        (one_pool(size="[1Gi]"), ["pools[0].size", "one value"]),
        (one_pool(overcommit="0.5"), ["pools[0].overcommit", "1 to 100"]),
        (one_pool(overcommit="nan"), ["pools[0].overcommit", "1 to 100"]),
        (one_pool(reserve="120%"), ["pools[0].reserve", "99%"]),
        (one_pool(nodeSelector="nvme"), ["pools[0].nodeSelector", "a map"]),
        (f"{PLAIN}  - {{name: default, type: file, path: /b}}", ["pools[1]", "same name"]),
        (f"{PLAIN}  - {{name: b, type: file, path: /data/b}}", ["pools[1]", "both keep"]),
        ("pools: [" + "{}," * 17 + "]", ["limit is 16"]),
        ("#" * 2**20 + "\n", ["limit of 1Mi"]),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_wrong_file_is_told_the_field_and_the_fix(text, words):
    with pytest.raises(Invalid) as caught:
        parse(text.encode())
    assert [word for word in words if word not in str(caught.value)] == []


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(Invalid, match=r"absent\.yaml can't be read: No such file"):
        pools_file.read(tmp_path / "absent.yaml", KINDS)
