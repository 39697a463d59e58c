from moorage.csi.proto import csi_pb2 as _csi_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RollbackRequest(_message.Message):
    __slots__ = ("id", "members", "keep", "cancel")
    class Member(_message.Message):
        __slots__ = ("volume_id", "snapshot_id", "generation")
        VOLUME_ID_FIELD_NUMBER: _ClassVar[int]
        SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
        GENERATION_FIELD_NUMBER: _ClassVar[int]
        volume_id: str
        snapshot_id: str
        generation: int
        def __init__(self, volume_id: _Optional[str] = ..., snapshot_id: _Optional[str] = ..., generation: _Optional[int] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    id: str
    members: _containers.RepeatedCompositeFieldContainer[RollbackRequest.Member]
    keep: bool
    cancel: bool
    def __init__(self, id: _Optional[str] = ..., members: _Optional[_Iterable[_Union[RollbackRequest.Member, _Mapping]]] = ..., keep: _Optional[bool] = ..., cancel: _Optional[bool] = ...) -> None: ...

class RollbackResponse(_message.Message):
    __slots__ = ("done", "message", "kept")
    class KeptEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DONE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    done: bool
    message: str
    kept: _containers.ScalarMap[str, str]
    def __init__(self, done: _Optional[bool] = ..., message: _Optional[str] = ..., kept: _Optional[_Mapping[str, str]] = ...) -> None: ...

class CloneTogetherRequest(_message.Message):
    __slots__ = ("volumes",)
    VOLUMES_FIELD_NUMBER: _ClassVar[int]
    volumes: _containers.RepeatedCompositeFieldContainer[_csi_pb2.CreateVolumeRequest]
    def __init__(self, volumes: _Optional[_Iterable[_Union[_csi_pb2.CreateVolumeRequest, _Mapping]]] = ...) -> None: ...

class SetClaimRequest(_message.Message):
    __slots__ = ("volume_id", "claim_namespace", "claim_name", "released")
    VOLUME_ID_FIELD_NUMBER: _ClassVar[int]
    CLAIM_NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    CLAIM_NAME_FIELD_NUMBER: _ClassVar[int]
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    volume_id: str
    claim_namespace: str
    claim_name: str
    released: bool
    def __init__(self, volume_id: _Optional[str] = ..., claim_namespace: _Optional[str] = ..., claim_name: _Optional[str] = ..., released: _Optional[bool] = ...) -> None: ...

class ForgetRequest(_message.Message):
    __slots__ = ("pool", "token")
    POOL_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    pool: str
    token: str
    def __init__(self, pool: _Optional[str] = ..., token: _Optional[str] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Done(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class VolumeRequest(_message.Message):
    __slots__ = ("volume_id",)
    VOLUME_ID_FIELD_NUMBER: _ClassVar[int]
    volume_id: str
    def __init__(self, volume_id: _Optional[str] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("pools", "complaint")
    POOLS_FIELD_NUMBER: _ClassVar[int]
    COMPLAINT_FIELD_NUMBER: _ClassVar[int]
    pools: _containers.RepeatedCompositeFieldContainer[Pool]
    complaint: str
    def __init__(self, pools: _Optional[_Iterable[_Union[Pool, _Mapping]]] = ..., complaint: _Optional[str] = ...) -> None: ...

class Pool(_message.Message):
    __slots__ = ("name", "type", "healthy", "message", "total_bytes", "free_bytes", "max_volume_bytes", "unit_bytes", "block_devices", "free_devices", "volumes", "snapshots", "forget_token", "former_names", "copies_while_frozen", "snapshot_space_bytes", "snapshot_space_used_bytes")
    class Devices(_message.Message):
        __slots__ = ("sizes",)
        SIZES_FIELD_NUMBER: _ClassVar[int]
        sizes: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, sizes: _Optional[_Iterable[int]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    HEALTHY_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_VOLUME_BYTES_FIELD_NUMBER: _ClassVar[int]
    UNIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    BLOCK_DEVICES_FIELD_NUMBER: _ClassVar[int]
    FREE_DEVICES_FIELD_NUMBER: _ClassVar[int]
    VOLUMES_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    FORGET_TOKEN_FIELD_NUMBER: _ClassVar[int]
    FORMER_NAMES_FIELD_NUMBER: _ClassVar[int]
    COPIES_WHILE_FROZEN_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_SPACE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_SPACE_USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    healthy: bool
    message: str
    total_bytes: int
    free_bytes: int
    max_volume_bytes: int
    unit_bytes: int
    block_devices: bool
    free_devices: Pool.Devices
    volumes: _containers.RepeatedCompositeFieldContainer[Volume]
    snapshots: _containers.RepeatedCompositeFieldContainer[Volume]
    forget_token: str
    former_names: _containers.RepeatedScalarFieldContainer[str]
    copies_while_frozen: bool
    snapshot_space_bytes: int
    snapshot_space_used_bytes: int
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., healthy: _Optional[bool] = ..., message: _Optional[str] = ..., total_bytes: _Optional[int] = ..., free_bytes: _Optional[int] = ..., max_volume_bytes: _Optional[int] = ..., unit_bytes: _Optional[int] = ..., block_devices: _Optional[bool] = ..., free_devices: _Optional[_Union[Pool.Devices, _Mapping]] = ..., volumes: _Optional[_Iterable[_Union[Volume, _Mapping]]] = ..., snapshots: _Optional[_Iterable[_Union[Volume, _Mapping]]] = ..., forget_token: _Optional[str] = ..., former_names: _Optional[_Iterable[str]] = ..., copies_while_frozen: _Optional[bool] = ..., snapshot_space_bytes: _Optional[int] = ..., snapshot_space_used_bytes: _Optional[int] = ...) -> None: ...

class Volume(_message.Message):
    __slots__ = ("id", "name", "size_bytes", "claim_namespace", "claim_name", "ready", "delivered", "source_id", "deleting", "filesystem", "created", "released", "storage_id", "without_data", "problem", "held_bytes", "generation", "fenced_by")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CLAIM_NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    CLAIM_NAME_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_FIELD_NUMBER: _ClassVar[int]
    SOURCE_ID_FIELD_NUMBER: _ClassVar[int]
    DELETING_FIELD_NUMBER: _ClassVar[int]
    FILESYSTEM_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    STORAGE_ID_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_DATA_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    HELD_BYTES_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    FENCED_BY_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    size_bytes: int
    claim_namespace: str
    claim_name: str
    ready: bool
    delivered: bool
    source_id: str
    deleting: bool
    filesystem: str
    created: int
    released: bool
    storage_id: str
    without_data: bool
    problem: str
    held_bytes: int
    generation: int
    fenced_by: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., size_bytes: _Optional[int] = ..., claim_namespace: _Optional[str] = ..., claim_name: _Optional[str] = ..., ready: _Optional[bool] = ..., delivered: _Optional[bool] = ..., source_id: _Optional[str] = ..., deleting: _Optional[bool] = ..., filesystem: _Optional[str] = ..., created: _Optional[int] = ..., released: _Optional[bool] = ..., storage_id: _Optional[str] = ..., without_data: _Optional[bool] = ..., problem: _Optional[str] = ..., held_bytes: _Optional[int] = ..., generation: _Optional[int] = ..., fenced_by: _Optional[str] = ...) -> None: ...
