"""Teaches onnx_ir the map type, which it refuses to load.

scikit-learn's classifiers are exported with a ZipMap output, a sequence of maps. Nothing here
looks inside a map, so the type is carried through as it came.
"""

from typing import Any

import onnx
import onnx_ir as ir

_read_type = ir.serde.deserialize_type_proto_for_type
_read_shape = ir.serde.deserialize_type_proto_for_shape
_write_type = ir.serde.serialize_type_into


class MapType(ir.OpaqueType):
    def __init__(self, proto: onnx.TypeProto) -> None:
        super().__init__(name="map")
        self.encoded = proto.SerializeToString()

    def __repr__(self) -> str:
        return "Map"


def install() -> None:
    def read_type(proto: onnx.TypeProto) -> Any:
        return MapType(proto) if proto.HasField("map_type") else _read_type(proto)

    def read_shape(proto: onnx.TypeProto) -> ir.Shape | None:
        return None if proto.HasField("map_type") else _read_shape(proto)

    def write_type(type_proto: onnx.TypeProto, from_: ir.TypeProtocol) -> None:
        if isinstance(from_, MapType):
            type_proto.ParseFromString(from_.encoded)
        else:
            _write_type(type_proto, from_)

    ir.serde.deserialize_type_proto_for_type = read_type
    ir.serde.deserialize_type_proto_for_shape = read_shape
    ir.serde.serialize_type_into = write_type
