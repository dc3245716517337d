"""Write a trained model as one file."""

import argparse

import capsjax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("--output", required=True, help="ends in .safetensors, .stablehlo or .onnx")
    parser.add_argument("--half", action="store_true", help="store safetensors in float16")
    parser.add_argument(
        "--record",
        action="store_true",
        help="include digests, by which a case of the run can be recognised",
    )


def run(options: argparse.Namespace) -> None:
    capsjax.export(capsjax.load(options.run), options.output, options.half, options.record)
    print(f"Wrote {options.output}.")
    if options.output.lower().endswith(".stablehlo"):
        print("JAX promises to read it for six months only. Keep the run or a .safetensors too.")
