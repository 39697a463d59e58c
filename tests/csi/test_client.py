"""The client and the server, at the two ends of a socket."""

import asyncio

import pytest

from moorage.csi.client import Code, DriverClient, DriverError, connect
from moorage.csi.proto import csi_pb2 as csi
from moorage.csi.proto import inventory_pb2 as inventory
from moorage.csi.serving import serving
from moorage.util.aio import forever
from moorage.util.errors import NoRoom
from moorage.util.quantity import MiB

FAILURES = {"full": NoRoom("No room."), "odd": TimeoutError("The disk timed out.")}


class Controller:
    async def create_volume(self, request):
        if request.name in FAILURES:
            raise FAILURES[request.name]
        if request.name == "slow":
            await forever()
        return csi.CreateVolumeResponse(volume=csi.Volume(volume_id=request.parameters.pop("id")))


def test_replies_errors_and_deadlines_reach_the_caller(tmp_path):
    services = {csi.DESCRIPTOR.services_by_name["Controller"]: Controller()}

    async def failure(call):
        with pytest.raises(DriverError) as caught:
            await call
        return caught.value.code, str(caught.value)

    async def story():
        channel = connect(tmp_path / "s")
        client, hasty = DriverClient(channel), DriverClient(channel, timeout=0.01)
        request = csi.CreateVolumeRequest(parameters={"id": "made"})
        async with serving(tmp_path / "s", services):
            assert (await client.create_volume(request)).volume.volume_id == "made"
            assert request.parameters == {"id": "made"}
            full, odd, slow = (csi.CreateVolumeRequest(name=name) for name in (*FAILURES, "slow"))
            assert await failure(client.create_volume(full)) == (
                Code.RESOURCE_EXHAUSTED,
                "No room.",
            )
            assert await failure(client.create_volume(odd)) == (
                Code.INTERNAL,
                "The disk timed out.",
            )
            assert (await failure(hasty.create_volume(slow)))[0] == Code.DEADLINE_EXCEEDED
            assert (await failure(client.probe(csi.ProbeRequest())))[0] == Code.UNIMPLEMENTED

    asyncio.run(story())


def test_an_inventory_past_grpcs_default_limit_arrives(tmp_path):
    report = inventory.Report(complaint="x" * 20 * MiB)

    class Inventory:
        async def watch(self, request):
            yield report

    async def story():
        services = {inventory.DESCRIPTOR.services_by_name["Inventory"]: Inventory()}
        async with serving(tmp_path / "s", services), connect(tmp_path / "s") as channel:
            return [one async for one in DriverClient(channel).watch_inventory()]

    assert asyncio.run(story()) == [report]
