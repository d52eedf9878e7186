"""Between the PyTorch network and the ONNX graph of a model file."""

import copy
import io
import warnings

import onnx
import torch

from surgewatch.core.errors import InputError
from surgewatch.core.model_file import INPUT, OUTPUT, ModelFile
from surgewatch.training.network import OWN, AttackProbability, Network, OwnEncoder, Shape


def to_graph(network: Network) -> bytes:
    example = torch.zeros(2, network.shape.window, network.shape.inputs)
    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter takes seconds longer, and writes this machine's paths into the graph.
        warnings.simplefilter("ignore", DeprecationWarning)
        # It doubts every recurrent layer whose batch size is free.
        warnings.filterwarnings("ignore", "Exporting a model to ONNX with a batch_size")
        warnings.filterwarnings("ignore", "Converting a tensor to a Python", module=".*rnn")
        if network.shape.encoder == OWN:  # its window's length may be fixed, and is never varied
            warnings.filterwarnings("ignore", "Converting a tensor to a Python")
        torch.onnx.export(
            AttackProbability(network).cpu().eval(),
            (example,),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=17,
            # Folding would rename the weights, and `to_network` finds them by name.
            do_constant_folding=False,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: {0: "windows", 1: "positions"}},
        )
    return graph.getvalue()


def check_export(network: Network) -> None:
    """Before a training, whose result would otherwise be lost."""
    try:
        to_graph(copy.deepcopy(network))
    except torch.onnx.OnnxExporterError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the encoder cannot be saved as ONNX: {cause}") from None


def to_network(file: ModelFile, own_encoder: OwnEncoder | None = None) -> Network:
    if (file.description["network"].get("encoder") == OWN) != bool(own_encoder):
        raise InputError(
            "own_encoder is for a model that was trained with one, and such a model needs it"
        )
    graph = onnx.load_from_string(file.content).graph
    weights = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in graph.initializer
    }
    # The exporter stores equal tensors once.
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
    with file.on_trial():
        served = AttackProbability(Network(Shape(**file.description["network"]), own_encoder))
        served.load_state_dict(weights)
    return served.network.eval()
