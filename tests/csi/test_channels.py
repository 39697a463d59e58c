"""A reconciler must not be able to tell which way it reaches its driver."""

import asyncio

import pytest

from moorage.csi.channels import DirectChannel, SocketChannel
from moorage.csi.client import DriverClient
from moorage.csi.proto import csi_pb2 as csi
from moorage.csi.services import Code, DriverError
from moorage.csi.serving import serving
from moorage.util.aio import forever
from moorage.util.errors import NoRoom

FAILURES = {"full": NoRoom("No room."), "odd": TimeoutError("The disk timed out.")}


class Controller:
    async def create_volume(self, request):
        if request.name in FAILURES:
            raise FAILURES[request.name]
        if request.name == "slow":
            await forever()
        return csi.CreateVolumeResponse(volume=csi.Volume(volume_id=request.parameters.pop("id")))


@pytest.mark.parametrize("direct", [True, False])
def test_replies_errors_and_deadlines_are_alike(tmp_path, direct):
    services = {csi.DESCRIPTOR.services_by_name["Controller"]: Controller()}

    async def failure(call):
        with pytest.raises(DriverError) as caught:
            await call
        return caught.value.code, str(caught.value)

    async def story():
        channel = DirectChannel(services) if direct else SocketChannel(tmp_path / "s")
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
