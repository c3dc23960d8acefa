"""Compiles every Triton kernel for the given architectures, without a GPU, and prints its name.

Run apart from the tests, whose process has Triton's interpreter on. The ops are called as usual,
and each launch becomes a compilation for the launch's own argument types.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from wsod import ops
from wsod.ops import kernels


def compile_instead(kernel, *arguments, grid, warmup, num_warps=4, **constants):
    signature = dict(zip(kernel.arg_names, map(mangle_type, arguments), strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    for architecture in sys.argv[1:]:
        compiled = triton.compile(
            ASTSource(kernel, signature, constants),
            target=GPUTarget("cuda", int(architecture), 32),
            options={"num_warps": num_warps},
        )
        print(kernel.__name__, architecture, len(compiled.asm["cubin"]))


JITFunction.run = compile_instead
kernels.PACKAGES["cpu"] = kernels.PACKAGES["cuda"]

boxes, scores = torch.rand(1, 2000, 4), torch.rand(1, 2, 2000)
ops.region_boxes(ops.likelihood_map(boxes, scores, (900, 1200)) > 0, 16)
ops.cluster_centres(boxes, scores, scores[:, 0] > 0, scores[..., 0] > 0, 0.4, 5, 5)
features = torch.rand(1, 512, 20, 20, dtype=torch.bfloat16, requires_grad=True)
ops.roi_max_pool(features, torch.zeros(3, 5), 7, 1 / 8).sum().backward()
