"""Times what AI jobs run: matrix products, attention, and the steps of small networks."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch.nn import functional

from perfgate.node.backends.base import BuildError
from perfgate.node.benchmarks.tensors import Tensor, TensorWorkload
from perfgate.node.benchmarks.workload import LOG_BYTES

Network = Callable[..., Tensor]


class Gemm(TensorWorkload):
    """A workload that multiplies some rows with each layer's weights, as a linear layer does."""

    def make_inputs(self) -> list[Tensor]:
        rows, columns, inner = self.params["shape"]
        self._one = torch.ones((), device=self.context.place)
        weights = [self.random(columns, inner).T for _ in range(self.params["layers"])]
        return [self.random(rows, inner), *weights]

    def compute(self) -> list[Tensor]:
        rows, *weights = self.inputs
        if self.precision == "fp8":
            scales = {"scale_a": self._one, "scale_b": self._one}
            return [torch._scaled_mm(rows, w, **scales, out_dtype=torch.bfloat16) for w in weights]
        return [torch.matmul(rows, weight) for weight in weights]

    def reference(self) -> list[Tensor]:
        rows, *weights = self.inputs
        return [self.precise(rows) @ self.precise(weight) for weight in weights]


def _fused_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def _plain_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    scores = query @ key.mT / math.sqrt(query.shape[-1])
    is_later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
    return scores.masked_fill(is_later, -math.inf).softmax(-1) @ value


def _step(network: Network, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Returns a network's output and its arguments' gradients. The last input weights the loss."""
    arguments = [tensor.detach().requires_grad_() for tensor in inputs[:-1]]
    output = network(*arguments)
    return [output.detach(), *torch.autograd.grad((output * inputs[-1]).sum(), arguments)]


class Attention(TensorWorkload):
    """A workload of causal attention through the fused kernel that torch chooses."""

    depth = 3

    def make_inputs(self) -> list[Tensor]:
        return [self.random(*self.params["shape"]) for _ in range(3 + self.params["backward"])]

    def _through(self, attention: Network, inputs: Sequence[Tensor]) -> list[Tensor]:
        return _step(attention, inputs) if self.params["backward"] else [attention(*inputs)]

    def compute(self) -> list[Tensor]:
        return self._through(_fused_attention, self.inputs)

    def reference(self) -> list[Tensor]:
        """Takes one head at a time, since the scores of all would not fit the device."""
        heads = zip(*(tensor.flatten(0, 1) for tensor in self.inputs), strict=True)
        by_head = [self._through(_plain_attention, [*map(self.precise, head)]) for head in heads]
        return [torch.stack(part).view(self.params["shape"]) for part in zip(*by_head, strict=True)]


class Training(TensorWorkload):
    """A workload that runs a network forward and backward."""

    depth = 4

    @abstractmethod
    def network(self, *arguments: Tensor) -> Tensor: ...

    def compute(self) -> list[Tensor]:
        return _step(self.network, self.inputs)

    def reference(self) -> list[Tensor]:
        return _step(self.network, [*map(self.precise, self.inputs)])


class Convolution(Training):
    """A workload that trains a convolution of 3 by 3, as in the middle of a ResNet."""

    is_tuned = bool(torch.version.hip)

    def compute(self) -> list[Tensor]:
        """Keeps MIOpen from kernels that do not repeat, which it may pick on one side only."""
        before = torch.backends.cudnn.deterministic
        torch.backends.cudnn.deterministic = self.is_tuned
        try:
            return super().compute()
        finally:
            torch.backends.cudnn.deterministic = before

    def make_inputs(self) -> list[Tensor]:
        shape = self.params["shape"]
        filters = self.random(shape[1], shape[1], 3, 3, scale=1 / math.sqrt(9 * shape[1]))
        inputs = self.random(*shape), filters, self.random(*shape)
        return [tensor.contiguous(memory_format=torch.channels_last) for tensor in inputs]

    def network(self, *arguments: Tensor) -> Tensor:
        return functional.conv2d(*arguments, padding=1)


def _transformer(attention: Network, heads: int, tokens: Tensor, *weights: Tensor) -> Tensor:
    width = tokens.shape[-1:]
    for first in range(0, len(weights), 4):
        to_heads, from_heads, up, down = weights[first : first + 4]
        joined = functional.linear(functional.layer_norm(tokens, width), to_heads)
        attended = attention(*joined.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind())
        tokens = tokens + functional.linear(attended.transpose(1, 2).flatten(2), from_heads)
        hidden = functional.gelu(functional.linear(functional.layer_norm(tokens, width), up))
        tokens = tokens + functional.linear(hidden, down)
    return tokens


class Transformer(Training):
    """A workload that trains some layers of a decoder."""

    def make_inputs(self) -> list[Tensor]:
        shape = self.params["shape"]
        width = shape[-1]
        layer = ((3 * width, width), (width, width), (4 * width, width), (width, 4 * width))
        weights = [
            self.random(rows, columns, scale=1 / math.sqrt(columns))
            for rows, columns in layer * self.params["layers"]
        ]
        return [self.random(*shape), *weights, self.random(*shape)]

    def network(self, *arguments: Tensor) -> Tensor:
        return _transformer(_fused_attention, self.params["heads"], *arguments)

    def reference(self) -> list[Tensor]:
        plain = partial(_transformer, _plain_attention, self.params["heads"])
        return _step(plain, [*map(self.precise, self.inputs)])


class CompiledTransformer(Transformer):
    """The same step through `torch.compile`. Later rounds find it in the side's own cache."""

    is_tuned = True

    def set_up(self) -> None:
        from torch._dynamo.exc import TorchDynamoException

        # A pool of compilers would stay beside the timed calls.
        options = {"compile_threads": 1}
        self._compiled = torch.compile(_transformer, fullgraph=True, dynamic=False, options=options)
        try:
            super().set_up()
        except TorchDynamoException as error:
            said = str(error).strip()
            first_line = said.partition("\n")[0]
            raise BuildError(f"torch.compile failed: {first_line}", said[-LOG_BYTES:]) from None

    def network(self, *arguments: Tensor) -> Tensor:
        return self._compiled(_fused_attention, self.params["heads"], *arguments)
