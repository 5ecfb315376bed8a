import copy
import pickle

import gpytorch
import numpy as np
import pytest
import torch

from bayeskit import kernels
from bayeskit.gp.mlp import MLPKernel
from bayeskit.kernels.mlp.infinite import InfiniteNetwork

ACTIVATIONS = ["relu", "leaky_relu", "erf", "gelu", "tanh", torch.nn.functional.silu]


def make_leaves(*values):
    return [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values]


def make_covariance_function(kernel):
    def function(x1, x2, *scales):
        return kernel.covariance(x1, x2, dict(zip(kernel.hyperparameters, scales, strict=True)))

    return function


@pytest.fixture(params=["whole", "tiled"])
def tiling(request, monkeypatch):
    if request.param == "tiled":
        monkeypatch.setattr(InfiniteNetwork, "get_tile_size", lambda *_, **__: 4)


@pytest.mark.parametrize("tangent", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_match_finite_differences(rng, activation, tangent, tiling):
    k = make_covariance_function(kernels.MLP(2, activation, tangent=tangent))
    x1, x2, *scales = make_leaves(rng.normal(size=(3, 2)), rng.normal(size=(2, 2)), 0.7, 1.3, 0.4)
    # A difference quotient of a numerical derivative needs a longer step.
    check = {"fast_mode": True, "eps": 1e-4 if callable(activation) else 1e-6}
    assert torch.autograd.gradcheck(k, (x1, x2, *scales), **check)
    assert torch.autograd.gradcheck(lambda x, *s: k(x, x, *s), (x1, *scales), **check)


@pytest.mark.parametrize("tangent", [False, True])
def test_second_derivatives_match_finite_differences(rng, tangent, tiling):
    k = make_covariance_function(kernels.MLP(2, tangent=tangent))
    inputs = make_leaves(rng.normal(size=(3, 2)), 0.7, 1.3, 0.4)
    assert torch.autograd.gradgradcheck(lambda x, *s: k(x, x, *s), inputs, fast_mode=True)


def test_equal_inputs_have_separate_gradients(rng, tiling):
    x = rng.normal(size=(3, 2))
    assert torch.autograd.gradcheck(
        make_covariance_function(kernels.MLP(2, "erf")), make_leaves(x, x, 1.0, 1.3, 0.4)
    )


@pytest.mark.parametrize("tangent", [False, True])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_scale_gradients_at_degenerate_rows(activation, tangent):
    x = torch.tensor([[0.3, -1.7], [0.3, -1.7], [-0.3, 1.7], [0, 0]], dtype=torch.float64)
    k = make_covariance_function(kernels.MLP(4, activation, tangent=tangent))
    assert torch.autograd.gradcheck(lambda *s: k(x, x, *s), make_leaves(0.7, 1.3, 0.4))
    assert torch.autograd.gradcheck(lambda *s: k(x, x, *s, x.new_zeros(())), make_leaves(0.7, 1.3))


@pytest.mark.parametrize("bias_sd", [0.0, 0.3])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_are_finite_at_depth_100(activation, bias_sd):
    inputs = make_leaves([[0.3, -1.7], [0.3, -1.7], [-0.3, 1.7], [0, 0]], 1.0, 1.4, bias_sd)
    matrix = make_covariance_function(kernels.MLP(100, activation, tangent=True))(
        inputs[0], *inputs
    )
    assert matrix.isfinite().all()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(matrix.sum(), inputs))


def measure_peak_tape_bytes(depth, rows):
    """The most bytes that autograd holds at once, through a forward and a backward pass."""
    byte_counts = [0, 0]

    class Saved:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            byte_counts[0] += tensor.nbytes
            byte_counts[1] = max(byte_counts)

        def __del__(self):
            byte_counts[0] -= self.tensor.nbytes

    with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
        MLPKernel(depth)(torch.linspace(-1, 1, rows).double()).to_dense().sum().backward()
    return byte_counts[1]


def test_gradient_memory_is_bounded():
    assert measure_peak_tape_bytes(depth=40, rows=900) < 1.2 * measure_peak_tape_bytes(
        depth=10, rows=500
    )


def test_batches_match_separate_kernels(rng, tiling):
    x1, x2 = torch.tensor(rng.normal(size=(3, 1, 4, 2))), torch.tensor(rng.normal(size=(4, 2)))
    batched = MLPKernel(2, "tanh", torch.tensor([1.0, 2.0]), batch_shape=(2,))
    matrix = batched(x1, x2).to_dense()
    assert matrix.shape == (3, 2, 4, 4)
    for i, j in np.ndindex(3, 2):
        expected = kernels.MLP(2, "tanh", j + 1.0, 0.5)(x1[i, 0].numpy(), x2.numpy())
        np.testing.assert_allclose(matrix[i, j].detach(), expected)
    torch.testing.assert_close(batched(x1, x2, diag=True), matrix.diagonal(dim1=-2, dim2=-1))
    torch.testing.assert_close(batched[1](x2).to_dense(), batched(x2).to_dense()[1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_training_in_gpytorch_model(dtype):
    x = torch.linspace(-2, 2, 40, dtype=dtype)
    prior = gpytorch.priors.LogNormalPrior(0, 1)

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(x, x.abs(), gpytorch.likelihoods.GaussianLikelihood())
            self.kernel = gpytorch.kernels.ScaleKernel(MLPKernel(2, weight_sd_prior=prior))

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))

    model = Model().to(dtype)
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.2)
    for _ in range(40):
        optimiser.zero_grad()
        (-evidence(model(x), x.abs())).backward()
        optimiser.step()
    prediction = model.eval()(torch.tensor([-1.5, 0.7], dtype=dtype))
    assert prediction.mean.tolist() == pytest.approx([1.5, 0.7], abs=0.02)
    assert abs(model.kernel.base_kernel.weight_sd.item() - 1.4) > 0.05


def test_module_copy_and_assignment():
    kernel = MLPKernel(2, bias_sd=0, weight_sd_prior=gpytorch.priors.LogNormalPrior(0, 1))
    restored = pickle.loads(pickle.dumps(copy.deepcopy(kernel)))
    restored.weight_sd = 3.0
    restored.initialize(bias_sd=0.25)
    assert [kernel.weight_sd.item(), kernel.bias_sd.item()] == pytest.approx([1.4, 0])
    assert [restored.weight_sd.item(), restored.bias_sd.item()] == pytest.approx([3, 0.25])
