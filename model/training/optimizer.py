"""One-sided SOAP (Vyas et al. 2024): Adam in the eigenbasis of each matrix's gradient covariance.

Every matrix has one dimension equal to the model width, and only that side is rotated. Matrices of the same kind are
stacked over the layers, so the number of operations in a step does not depend on the depth. `apply_update` reads all
of its changing inputs from device memory, so it never synchronizes with the host and a CUDA graph can replay it.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from model.gpt import GPT

BETA1 = 0.87
BETA2 = 0.99
COVARIANCE_BETA = 0.95
EMBEDDING_LR_MULTIPLIER = 0.4
NORM_LEARNING_RATE = 6e-3
MAX_GRADIENT_NORM = 1.0
# In the null space of a gradient, rounding errors would select the eigenvectors, and Adam would scale them to a full
# step. Runs that differ only in summation order would then diverge. Both constants are relative to the matrix's mean.
DIAGONAL_PERTURBATION = 0.03
RELATIVE_EPSILON = 1e-3
EPSILON = 1e-10
MIN_TRACE = 1e-30

INITIAL_REFRESH_STEPS = 2  # a layer's eigenbases are recomputed after each of its first steps
CPU_REFRESH_INTERVAL = 10
GPU_REFRESH_INTERVALS = ((100, 10), (500, 50))  # (up to this step, interval)
FINAL_GPU_REFRESH_INTERVAL = 100

type NamedWeights = Sequence[tuple[str, Tensor]]


def get_refresh_interval(step: int, device: torch.device) -> int:
    """A GPU accelerates a step far more than an eigendecomposition, so it refreshes less often as bases converge."""
    if device.type == "cpu":
        return CPU_REFRESH_INTERVAL
    intervals = (interval for last_step, interval in GPU_REFRESH_INTERVALS if step <= last_step)
    return next(intervals, FINAL_GPU_REFRESH_INTERVAL)


class _ParameterStack:
    """The same parameters of every layer, as one tensor of shape (layers, rows, columns), with their Adam state.

    The model's parameters and their gradients become views of the stack. Vectors are concatenated into one row.
    """

    def __init__(
        self, layers: Sequence[NamedWeights], gradient_buffer: Tensor, width: int, learning_rate: float, decay: float
    ) -> None:
        self.layers = layers
        self.learning_rate = learning_rate
        self.weight_decay = decay
        _, first_weight = layers[0][0]
        self.is_matrix = first_weight.dim() == 2
        self.is_transposed = self.is_matrix and first_weight.shape[1] != width
        shape = (len(layers), *first_weight.shape) if self.is_matrix else (len(layers), 1, -1)
        self.weights = torch.cat([weight.detach().flatten() for layer in layers for _, weight in layer]).view(shape)
        self.gradients = gradient_buffer.view(shape)
        for (_, weight, data), (_, _, gradient) in zip(
            self._iter_views(self.weights), self._iter_views(self.gradients), strict=True
        ):
            weight.data = data
            weight.grad = gradient
        state_shape = self._orient(self.weights).shape
        self.exp_avg = self.weights.new_zeros(state_shape)
        self.exp_avg_sq = self.weights.new_zeros(state_shape)
        basis_size = width if self.is_matrix else 0
        self.basis = torch.eye(basis_size, device=self.weights.device).repeat(len(layers), 1, 1)
        self.covariance = torch.zeros_like(self.basis)
        self.steps = torch.zeros(len(layers), dtype=torch.long)  # on the host

    def _orient(self, stack: Tensor) -> Tensor:
        """Return a view with the model width as the last dimension."""
        return stack.mT if self.is_transposed else stack

    def _iter_views(self, stack: Tensor) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Yield each parameter's name, the parameter, and its part of `stack`."""
        for layer, layer_slice in zip(self.layers, stack, strict=True):
            views = [layer_slice] if self.is_matrix else layer_slice[0].split([len(weight) for _, weight in layer])
            for (name, weight), view in zip(layer, views, strict=True):
                yield name, weight, view

    def state_dict(self) -> dict[str, Tensor]:
        """Return views of the state, by their names in a resume file."""
        stacks = {"mean": self.exp_avg, "square": self.exp_avg_sq}
        if self.is_matrix:
            stacks |= {"basis": self.basis, "covariance": self.covariance}
        state = {f"{name}/{key}": view for key, stack in stacks.items() for name, _, view in self._iter_views(stack)}
        for layer, step in zip(self.layers, self.steps, strict=True):
            state |= {f"{name}/steps": step for name, _ in layer}
        return state

    def advance(self, layer_count: int, lr_multiplier: float) -> list[tuple[float, float, float, float]]:
        """Count a step, and return each layer's coefficients for `update`."""
        self.steps.numpy()[:layer_count] += 1
        learning_rate = self.learning_rate * lr_multiplier
        coefficients = []
        for step in self.steps.tolist():
            bias_correction = (1 - BETA2**step) ** 0.5 / (1 - BETA1**step) if step else 0.0
            step_size = learning_rate * bias_correction
            coefficients.append((1 - BETA1, 1 - BETA2, step_size, learning_rate * self.weight_decay))
        return coefficients

    def update(self, layer_count: int, coefficients: Tensor) -> None:
        """`coefficients` is (layers, 4). All zeros leave the weights and the moments unchanged."""
        active = slice(layer_count)
        exp_avg_weight, exp_avg_sq_weight, step_size, decay = coefficients[active, :, None, None].unbind(1)
        weights = self.weights[active]
        basis = self.basis[active]
        gradients = self._orient(self.gradients[active])
        if self.is_matrix:
            self.covariance[active].baddbmm_(gradients.mT, gradients, beta=COVARIANCE_BETA, alpha=1 - COVARIANCE_BETA)
            gradients = torch.bmm(gradients, basis)
        exp_avg = self.exp_avg[active].lerp_(gradients, exp_avg_weight)
        buffer = gradients.square_() if self.is_matrix else gradients.square()
        exp_avg_sq = self.exp_avg_sq[active].lerp_(buffer, exp_avg_sq_weight)
        denominator = torch.sqrt(exp_avg_sq, out=buffer)
        denominator.add_(denominator.mean((1, 2), keepdim=True), alpha=RELATIVE_EPSILON).clamp_(min=EPSILON)
        update = torch.div(exp_avg, denominator, out=buffer).mul_(step_size)
        if not self.is_matrix:
            weights.sub_(update)
            return
        weights.addcmul_(weights, decay, value=-1)
        factors = (basis, update.mT) if self.is_transposed else (update, basis.mT)
        weights.baddbmm_(*factors, alpha=-1)

    def replace_basis(self, layers: slice, basis: Tensor) -> None:
        """Rotate both moment estimates into the new `basis`."""
        rotation = self.basis[layers].mT @ basis
        self.exp_avg[layers] = self.exp_avg[layers] @ rotation
        self.exp_avg_sq[layers] = self.exp_avg_sq[layers] @ rotation.square()
        self.basis[layers] = basis


class OneSidedSOAP:
    """The optimizer for all of a model's parameters, with gradient clipping.

    A step is `prepare_step`, the backward pass, `apply_update`, and `refresh_bases` if `is_refresh_due`. The model
    must already be on its device, and its gradients must be cleared with this class's `zero_grad`.
    """

    def __init__(self, model: GPT, learning_rate: float, weight_decay: float) -> None:
        blocks = [list(block.named_parameters(f"blocks.{index}")) for index, block in enumerate(model.blocks)]
        block_matrices = [[item for item in block if item[1].dim() == 2] for block in blocks]
        block_vectors = [[item for item in block if item[1].dim() == 1] for block in blocks]
        groups: list[tuple[Sequence[NamedWeights], float]] = [
            ([[("embedding.weight", model.embedding.weight)]], learning_rate * EMBEDDING_LR_MULTIPLIER),
            *(([[item] for item in kind], learning_rate) for kind in zip(*block_matrices, strict=True)),
            (block_vectors, NORM_LEARNING_RATE),
            ([[("norm.weight", model.norm.weight)]], NORM_LEARNING_RATE),
        ]
        sizes = [sum(weight.numel() for layer in layers for _, weight in layer) for layers, _ in groups]
        self._gradients = model.embedding.weight.new_zeros(sum(sizes))
        self._stacks = [
            _ParameterStack(layers, gradient_buffer, model.config.width, rate, weight_decay)
            for (layers, rate), gradient_buffer in zip(groups, torch.split(self._gradients, sizes), strict=True)
        ]
        self._layer_counts = [len(layers) for layers, _ in groups]
        self._coefficients = self._gradients.new_zeros(sum(self._layer_counts), 4)
        self._layer_count = model.config.layers

    def state_dict(self) -> dict[str, Tensor]:
        return {name: tensor for stack in self._stacks for name, tensor in stack.state_dict().items()}

    def zero_grad(self) -> None:
        self._gradients.zero_()

    def prepare_step(self, lr_multiplier: float, layer_count: int) -> None:
        """Send the next step's coefficients to the device. Only the first `layer_count` blocks will be updated."""
        self._layer_count = layer_count
        rows = [row for stack in self._stacks for row in stack.advance(layer_count, lr_multiplier)]
        is_cuda = self._coefficients.is_cuda
        self._coefficients.copy_(torch.tensor(rows, pin_memory=is_cuda), non_blocking=is_cuda)

    def apply_update(self, loss_scale: Tensor | float = 1.0) -> Tensor:
        """Unscale and clip the gradients, and update the weights. Returns whether the gradients were finite.

        If they were not, the weights and the moments stay unchanged.
        """
        scaled_norm = self._gradients.norm()
        is_finite: Tensor = scaled_norm < torch.inf
        divisor = (scaled_norm / MAX_GRADIENT_NORM).clamp_(min=loss_scale)
        self._gradients.div_(divisor).nan_to_num_(0.0, 0.0, 0.0)
        coefficients = torch.split(self._coefficients * is_finite, self._layer_counts)
        for stack, stack_coefficients in zip(self._stacks, coefficients, strict=True):
            stack.update(self._layer_count, stack_coefficients)
        return is_finite

    @property
    def is_refresh_due(self) -> bool:
        return bool(self._find_stale_layers())

    def _find_stale_layers(self) -> list[tuple[_ParameterStack, slice]]:
        step = int(self._stacks[0].steps[0])
        is_interval_end = step % get_refresh_interval(step, self._gradients.device) == 0
        stale_layers = []
        for stack in self._stacks:
            steps = stack.steps[: self._layer_count].tolist()
            # Layers are added in order, so the newest ones are at the end.
            start = 0 if is_interval_end else sum(layer_step > INITIAL_REFRESH_STEPS for layer_step in steps)
            if stack.is_matrix and start < len(steps):
                stale_layers.append((stack, slice(start, len(steps))))
        return stale_layers

    def refresh_bases(self) -> None:
        """Recompute the eigenbases that are due, in one batched eigendecomposition. This synchronizes with the host."""
        stale_layers = self._find_stale_layers()
        if not stale_layers:
            return
        covariances = [stack.covariance[layers] for stack, layers in stale_layers]
        bases = torch.split(_compute_eigenvectors(torch.cat(covariances)), [len(part) for part in covariances])
        for (stack, layers), basis in zip(stale_layers, bases, strict=True):
            stack.replace_basis(layers, basis)


def _compute_eigenvectors(covariances: Tensor) -> Tensor:
    device = covariances.device
    size = covariances.shape[-1]
    diagonals = covariances.diagonal(dim1=1, dim2=2)
    covariances /= diagonals.sum(1)[:, None, None] + MIN_TRACE
    diagonals += torch.linspace(0, DIAGONAL_PERTURBATION / size, size, device=device)
    eigenvectors: Tensor = torch.linalg.eigh(covariances.cpu() if covariances.is_mps else covariances).eigenvectors
    return eigenvectors.to(device)
