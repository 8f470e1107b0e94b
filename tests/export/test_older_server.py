"""The pinned server is built on TensorFlow 2.20, and refuses a graph with anything that is newer.

The fixture lists that version's operations. For another version, run this file with it installed.
"""

import gzip
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpList
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

FIXTURES = Path(__file__).parents[1] / "fixtures"
OPERATIONS = FIXTURES / "tensorflow-2.20-operations.pb.gz"


def unknown_to_the_server(graph):
    known = {op.name: op for op in OpList.FromString(gzip.decompress(OPERATIONS.read_bytes())).op}
    functions = {function.signature.name: function for function in graph.library.function}
    nodes = [*graph.node, *(node for each in functions.values() for node in each.node_def)]
    unknown = {node.op for node in nodes} - known.keys() - functions.keys()
    for node in filter(lambda node: node.op in known, nodes):
        attributes = {each.name: each for each in known[node.op].attr}
        needed = {name for name, each in attributes.items() if not each.HasField("default_value")}
        unknown |= {f"{node.op} without {name}" for name in needed - set(node.attr)}
        for name, value in node.attr.items():
            if not (
                name.startswith("_") or (name in attributes and allows(attributes[name], value))
            ):
                unknown.add(f"{node.op}.{name}")
    return unknown


def allows(attribute, value):
    allowed = attribute.allowed_values.list
    if allowed.type:
        return set(value.list.type if value.HasField("list") else [value.type]) <= set(allowed.type)
    return not allowed.s or value.s in allowed.s


def graph_of(folder):
    (meta_graph,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    return meta_graph.graph_def


@pytest.mark.parametrize(
    "architecture",
    ["soft", *(pytest.param(name, marks=pytest.mark.slow) for name in ("transformer", "mrnn"))],
)
def test_it_knows_every_operation_and_attribute(exported, architecture):
    assert not unknown_to_the_server(graph_of(exported(architecture, "savedmodel")))


@pytest.mark.slow
@pytest.mark.usefixtures("png_only")
def test_also_with_names_and_sentences(tmp_path):
    import keras_caption as kc

    kc.load(FIXTURES / "models-v3" / "named.keras").export(tmp_path / "1", sentence=True)
    assert not unknown_to_the_server(graph_of(tmp_path / "1"))


@pytest.mark.slow
def test_also_with_smolvlm(tmp_path):
    import keras_caption as kc
    from tests.smolvlm import tiny_folder

    kc.load(tiny_folder(tmp_path / "tiny")).export(tmp_path / "1", max_length=4)
    assert not unknown_to_the_server(graph_of(tmp_path / "1"))


def test_anything_newer_would_be_noticed():
    graph = tf.compat.v1.GraphDef()
    graph.node.add(op="Invented")
    graph.node.add(op="Erf").attr["T"].type = tf.string.as_datatype_enum
    graph.library.function.add().node_def.add(op="NoOp").attr["invented"].b = True
    graph.node.add(op="Tanh")
    assert unknown_to_the_server(graph) == {"Invented", "Erf.T", "NoOp.invented", "Tanh without T"}


if __name__ == "__main__":
    from tensorflow.python.client import pywrap_tf_session as api

    operations = OpList.FromString(api.TF_GetBuffer(api.TF_GetAllOpList()))
    kept = OpList(op=[{"name": op.name, "attr": op.attr} for op in operations.op])
    for attribute in (attribute for op in kept.op for attribute in op.attr):
        attribute.ClearField("description")
    name = f"tensorflow-{tf.__version__.rpartition('.')[0]}-operations.pb.gz"
    (FIXTURES / name).write_bytes(gzip.compress(kept.SerializeToString(), mtime=0))
