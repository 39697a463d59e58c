import sys
from pathlib import Path

import moorage
from tests.support.disks import run


def test_the_generated_stubs_match_their_proto_files(tmp_path):
    source = Path(moorage.__file__).parent.parent
    protos = sorted(source.glob("moorage/csi/proto/*.proto"))
    outputs = ("--python_out", tmp_path, "--pyi_out", tmp_path)
    run(sys.executable, "-m", "grpc_tools.protoc", "-I", source, *outputs, *protos)
    generated = sorted(tmp_path.rglob("*_pb2.py*"))
    assert len(generated) == 2 * len(protos) > 0
    for path in generated:
        committed = source / path.relative_to(tmp_path)
        assert committed.read_text() == path.read_text(), "Run `make stubs`."
