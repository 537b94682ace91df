"""The fields of a MindIR file that we read. Protobuf skips the others."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

# By message and field number: a type, a star if it repeats, and a name. Text is read as bytes,
# since a damaged file need not hold UTF-8.
MESSAGES = {
    "Model": {
        7: "Graph graph",
        8: "Graph* functions",
        10: "bool little_endian",
        12: "Primitive* primitives",
    },
    "Graph": {
        1: "Node* nodes",
        3: "Tensor* parameters",
        5: "ValueInfo* inputs",
        6: "ValueInfo* outputs",
    },
    "ValueInfo": {1: "bytes name", 2: "Tensor* tensors", 5: "Attribute description"},
    "Node": {
        1: "bytes* inputs",
        2: "bytes* outputs",
        4: "bytes op_type",
        5: "Attribute* attributes",
        7: "bytes scope",
    },
    "Primitive": {1: "bytes name", 2: "bytes op_type", 3: "Attribute* attributes"},
    "Tensor": {
        1: "int64* dims",
        2: "int32 data_type",
        7: "bytes name",
        9: "bytes raw_data",
        12: "External external_data",
        16: "int32 compression",
    },
    "External": {1: "bytes location", 2: "int64 offset", 3: "int64 length"},
    "Attribute": {
        1: "bytes name",
        2: "float f",
        3: "int64 i",
        4: "double d",
        5: "bytes s",
        8: "float* floats",
        9: "double* doubles",
        10: "int64* ints",
        11: "bytes* strings",
        12: "Tensor* tensors",
        15: "bytes reference",
        16: "int32 type",
        17: "Attribute* values",
    },
}


def model_class() -> Any:
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="mindir.proto", package="mindir")
    for message, fields in MESSAGES.items():
        declared = file.message_type.add(name=message)
        for number, text in fields.items():
            kind, name = text.split()
            label = Field.LABEL_REPEATED if kind.endswith("*") else Field.LABEL_OPTIONAL
            field = declared.field.add(name=name, number=number, label=label)
            kind = kind.rstrip("*")
            if kind in MESSAGES:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".mindir.{kind}"
            else:
                field.type = getattr(Field, f"TYPE_{kind.upper()}")
    # This makes a pool of its own, so no name can clash with those of an imported MindSpore.
    return message_factory.GetMessages([file])["mindir.Model"]


Model = model_class()
