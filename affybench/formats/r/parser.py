"""Extend rdata's parser to unsupported object types, and to functions inside bytecode."""

import io
import struct
from typing import Any

import numpy as np
from rdata.parser import DEFAULT_ALTREP_MAP, RObjectType, parse_data
from rdata.parser._parser import BYTECODE_SPECIAL_SET, RObject, parse_r_object_info
from rdata.parser._xdr import ParserXDR

_WEAK_REFERENCE, _RAW, _PACKAGE = 23, 24, 248
# The base namespace, and the marker of an unevaluated promise.
_CONSTANT_TYPES = (247, 250, 252)
_UNSUPPORTED_TYPES = frozenset([_WEAK_REFERENCE, _RAW, _PACKAGE, *_CONSTANT_TYPES])
_BYTECODE_TYPES = frozenset(r_type.value for r_type in BYTECODE_SPECIAL_SET)
_TYPE_MASK = 0xFF


class _Parser(ParserXDR):  # type: ignore[misc]
    def parse_int(self) -> int:
        number: int = struct.unpack(">i", self.file.read(4))[0]
        return number

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: int | None = None
    ) -> RObject:
        references = [] if reference_list is None else reference_list
        if info_int in _BYTECODE_TYPES:
            return super().parse_R_object(references, bytecode_rep_list, info_int)
        # Any other type is an ordinary object, independent of the enclosing bytecode.
        info_bytes = self.file.read(4)
        if info_bytes[3] not in _UNSUPPORTED_TYPES:
            self.file.seek(-4, io.SEEK_CUR)
            return super().parse_R_object(references)
        type_code, flags = info_bytes[3], int.from_bytes(info_bytes) & ~_TYPE_MASK
        substitute = RObjectType.RAW if type_code == _RAW else RObjectType.NIL
        node = RObject(parse_r_object_info(flags | substitute.value), None, None)
        if type_code == _RAW:
            node.value = np.frombuffer(self.parse_string(self.parse_int()), np.uint8)
        elif type_code == _PACKAGE:
            self.parse_int()
            self._parse_vector_value(references)
        if type_code in (_PACKAGE, _WEAK_REFERENCE):
            references.append(node)
        if node.info.attributes:
            node.attributes = self.parse_R_object(references)
        return node


def parse_r_data(content: bytes) -> RObject:
    """Return the root object of a decompressed .rda or .rds file."""
    for magic in (b"RDX2\nX\n", b"RDX3\nX\n", b"X\n"):
        if content.startswith(magic):
            body = memoryview(content)[len(magic) :]
            parser = _Parser(body, expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP)
            root = parser.parse_all().object
            parser.check_complete()
            return root
    return parse_data(content, extension=".rds").object
