"""The neural-tangents half of mlp.py, which runs this in the peer's own environment."""

import json
import os
import sys
import timeit

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["JAX_ENABLE_X64"] = "1"

import jax
from neural_tangents import stax

ACTIVATIONS = {"relu": stax.Relu, "erf": stax.Erf, "gelu": stax.Gelu}


def measure_kernel(x, repeats, depth, activation, weight_sd, bias_sd, tangent):
    dense = stax.Dense(1, W_std=weight_sd, b_std=bias_sd)
    _, _, kernel = stax.serial(*[dense, ACTIVATIONS[activation]()] * depth, dense)
    compiled = jax.jit(lambda x: kernel(x, None, "ntk" if tangent else "nngp"))
    last_row = compiled(x)[-1].tolist()
    times = timeit.repeat(lambda: compiled(x).block_until_ready(), number=1, repeat=repeats)
    return min(times), last_row


if __name__ == "__main__":
    x, cases, repeats = jax.numpy.load(sys.argv[1]), json.loads(sys.argv[2]), int(sys.argv[3])
    print(json.dumps([measure_kernel(x, repeats, *case) for case in cases]))
