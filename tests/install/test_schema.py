"""The chart's schema, against the kinds of pool."""

import json

import msgspec

from moorage.backends.kinds import KINDS
from tests.support.admin import CHART


def test_the_schema_knows_every_field_of_a_pool():
    schema = json.loads((CHART / "values.schema.json").read_text())["definitions"]["pool"]
    specs = [kind.spec for kind in KINDS]

    fields = {field.encode_name for spec in specs for field in msgspec.structs.fields(spec)}
    assert set(schema["properties"]) == fields
    assert set(schema["properties"]["type"]["enum"]) == {kind.name for kind in KINDS}
