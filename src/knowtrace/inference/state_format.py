"""A live student's state as bytes: a header, the tensors as zlib-compressed safetensors, and a CRC-32 of both."""

import hashlib
import struct
import zlib

import safetensors.torch
from safetensors import SafetensorError

from knowtrace.core.errors import KnowtraceError
from knowtrace.models.base import Model, State

MAGIC, FORMAT = b"KTST", 1
FINGERPRINT_SIZE = 16
HEADER = struct.Struct(f"<4sH{FINGERPRINT_SIZE}s")  # MAGIC, FORMAT and the model's fingerprint
CHECKSUM = struct.Struct("<I")
MAX_PAYLOAD_BYTES = 2**30


def compute_fingerprint(model: Model, input_encoding: str) -> bytes:
    """A hash of all that a state depends on. `input_encoding` describes how ids and times become the model's input."""
    description = model.name(), model.version, model.settings.model_dump_json(exclude_defaults=True), input_encoding
    digest = hashlib.sha256(repr(description).encode())
    digest.update(safetensors.torch.save(model.export_weights()))
    return digest.digest()[:FINGERPRINT_SIZE]


def encode_state(state: State, fingerprint: bytes) -> bytes:
    payload = safetensors.torch.save({key: tensor.contiguous() for key, tensor in state.items()})
    content = HEADER.pack(MAGIC, FORMAT, fingerprint) + zlib.compress(payload, level=1)
    return content + CHECKSUM.pack(zlib.crc32(content))


def decode_state(encoded: bytes, fingerprint: bytes, initial_state: State) -> State:
    """The inverse of `encode_state`. The result has the keys and dtypes of `initial_state`."""
    if not isinstance(encoded, bytes | bytearray | memoryview):
        raise KnowtraceError(f"state should be the bytes that Student.get_state returned, not {type(encoded).__name__}")
    encoded = bytes(encoded)
    if not encoded.startswith(MAGIC):
        raise KnowtraceError(
            f"state is damaged, or did not come from Student.get_state: it does not start with {MAGIC!r}"
        )
    content, checksum = encoded[: -CHECKSUM.size], encoded[-CHECKSUM.size :]
    if len(content) < HEADER.size or checksum != CHECKSUM.pack(zlib.crc32(content)):
        raise KnowtraceError(f"state is damaged or truncated: the checksum of its {len(encoded):,} bytes is wrong")
    _, format_version, saved_fingerprint = HEADER.unpack_from(content)
    advice = "Rebuild it from the student's answers with follow(history=…)"
    if format_version != FORMAT:
        raise KnowtraceError(f"state has format {format_version}, and this release reads format {FORMAT}. {advice}")
    if saved_fingerprint != fingerprint:
        raise KnowtraceError(f"state was saved by another model, or by another fit of this one. {advice}")
    try:
        state = safetensors.torch.load(zlib.decompressobj().decompress(content[HEADER.size :], MAX_PAYLOAD_BYTES))
    except (zlib.error, SafetensorError) as error:
        raise KnowtraceError(f"state is damaged: {error}") from error
    if _get_layout(state) != _get_layout(initial_state):
        raise KnowtraceError(f"state does not have the tensors that this model's init_state returns. {advice}")
    return state


def _get_layout(state: State) -> dict[str, object]:
    """What `Model.step` does not change."""
    return {key: (tensor.dtype, tensor.dim(), tensor.shape[:1]) for key, tensor in state.items()}
