"""Embeds a text column of Parquet files on a Ray cluster, with one actor a GPU.

pip install headwise 'ray[data]' nvidia-ml-py
python examples/ray_embed.py corpus/ vectors/
"""

import argparse
from typing import Any

import headwise
import pyarrow as pa
import ray


def pci_address(gpu: str) -> str:
    """Where an NVIDIA GPU sits, as Vulkan writes it. Ray names a GPU by its index or its UUID."""
    import pynvml

    pynvml.nvmlInit()
    if gpu.isdigit():
        handle = pynvml.nvmlDeviceGetHandleByIndex(int(gpu))
    else:
        handle = pynvml.nvmlDeviceGetHandleByUUID(gpu)
    pci = pynvml.nvmlDeviceGetPciInfo(handle)
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"


def assigned_device() -> headwise.Device:
    """Vulkan ignores CUDA_VISIBLE_DEVICES, so by default every actor would take the first GPU."""
    [gpu] = ray.get_runtime_context().get_accelerator_ids()["GPU"]
    address = pci_address(gpu)
    try:
        return headwise.Device(address)
    except RuntimeError as error:
        hint = "in a container, NVIDIA_DRIVER_CAPABILITIES must include `graphics`"
        raise RuntimeError(f"Vulkan cannot open Ray's GPU {gpu} ({hint}): {error}") from error


class Embed:
    def __init__(self, model: str, column: str, adapter: str | None) -> None:
        device = assigned_device() if adapter is None else headwise.Device(adapter)
        self.embedder = headwise.Embedder(model, device=device)
        self.column = column
        self.greeting = f"embedding on {device.info.name} {device.info.pci_address}"

    def __call__(self, batch: Any) -> Any:
        if self.greeting:
            print(self.greeting, flush=True)
            self.greeting = ""
        vectors = self.embedder.embed(batch[self.column].to_pylist())
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), self.embedder.dimensions)
        return batch.append_column("embedding", column)


def main() -> None:
    parser = argparse.ArgumentParser(description="Adds an `embedding` column to Parquet files.")
    parser.add_argument("input", help="a Parquet file or folder that every machine can read")
    parser.add_argument("output", help="a new folder that every machine can write")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--column", default="text")
    parser.add_argument("--batch-size", type=int, default=4096, help="rows for one call")
    parser.add_argument("--actors", type=int, help="the default is one for each GPU of the cluster")
    parser.add_argument("--adapter", help="an index or name for all actors, in place of a GPU from Ray")
    arguments = parser.parse_args()

    ray.init()
    resources: Any = ray.cluster_resources
    gpus = int(resources().get("GPU", 0))
    actors = arguments.actors or max(gpus, 1)
    if arguments.adapter is None and actors > gpus:
        parser.error(f"{actors} actors need a GPU each, but Ray has {gpus}; see --actors and --adapter")
    corpus = ray.data.read_parquet(arguments.input)
    # A block goes to one actor, and Ray's own blocks are so large that one may hold the whole corpus.
    blocks = corpus.repartition(target_num_rows_per_block=arguments.batch_size)
    embedded = blocks.map_batches(
        Embed,
        fn_constructor_args=(arguments.model, arguments.column, arguments.adapter),
        batch_format="pyarrow",
        batch_size=arguments.batch_size,
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_gpus=1 if arguments.adapter is None else 0,
        # Cores that the actors reserved would be missing for reading and writing on a small machine.
        num_cpus=0,
    )
    embedded.write_parquet(arguments.output)


if __name__ == "__main__":
    main()
