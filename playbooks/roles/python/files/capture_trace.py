"""Ask a job's profiler server for a trace. JAX, torch_xla and TensorFlow all run XLA's, so no framework is loaded."""

import sys

import grpc


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(fields: dict) -> bytes:
    """Encode in protobuf's wire format, which saves installing XProf for the sake of one request."""
    return b"".join(
        varint(key << 3) + varint(value)
        if isinstance(value, int)
        else varint(key << 3 | 2) + varint(len(value)) + value
        for key, value in fields.items()
    )


port, seconds, folder, session, host = sys.argv[1:]
milliseconds = round(float(seconds) * 1000)
# ProfileOptions: the host's and the devices' tracer levels, version, HLO, duration.
options = message({2: 2, 3: 1, 5: 1, 7: 1, 9: milliseconds})
# ProfileRequest: duration, tool, options, repository root, session, host name.
request = message(
    {1: milliseconds, 3: b"xplane.pb", 4: options, 5: folder.encode(), 6: session.encode(), 7: host.encode()}
)
try:
    grpc.insecure_channel(f"127.0.0.1:{port}").unary_unary("/tensorflow.ProfilerService/Profile")(
        request, timeout=float(seconds) + 600
    )
except grpc.RpcError as error:
    sys.exit(error.details())
