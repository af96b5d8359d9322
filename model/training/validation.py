"""Loss on held-out text, in nats per token and in bits per byte, which is comparable across tokenizers."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from model.data.dataloader import Dataset, sample_examples
from model.data.packing import pack_examples
from model.errors import ModelError
from model.gpt import IGNORE_INDEX
from model.training import distributed
from model.training.devices import DeviceConfig

NON_FINITE_LOSS_MESSAGE = (
    "The loss is NaN or infinite, so training stopped. The last good checkpoint is unchanged.\n"
    "Try a lower `rate`, or another `seed` or `device`."
)


class Validator:
    """A fixed sample of about `token_count` tokens, drawn from the datasets in proportion to their sizes."""

    def __init__(self, datasets: Sequence[Dataset], token_count: float) -> None:
        total_tokens = max(1, sum(dataset.tokens for dataset in datasets))
        examples = []
        for dataset in datasets:
            examples += sample_examples(dataset, token_count * dataset.tokens / total_tokens)
        self.batch = pack_examples(examples, max(dataset.window for dataset in datasets))
        token_bytes = datasets[0].tokenizer.token_bytes
        target_ids = self.batch.targets[self.batch.targets != IGNORE_INDEX].tolist()
        self.byte_count = sum(len(token_bytes[token_id]) for token_id in target_ids)
        if not self.byte_count:
            raise ModelError(
                f"No held-out reply fits in a context of {datasets[0].window} tokens after the turn that it answers.\n"
                "Increase `context`, or use shorter dialogues."
            )

    def evaluate(
        self,
        compute_loss: Callable[[Tensor, Tensor, Tensor], Tensor],
        device_config: DeviceConfig,
        micro_batch_size: int,
    ) -> tuple[float, float]:
        """Return the loss per token and the bits per byte. `compute_loss` maps a batch's tensors to its mean loss."""
        micro_batches = self.batch.split(micro_batch_size)[distributed.get_rank() :: distributed.get_world_size()]
        total_nats = 0.0
        with torch.no_grad(), device_config.autocast():
            for micro_batch in micro_batches:
                total_nats += compute_loss(*micro_batch.to(device_config.device)).item() * micro_batch.target_count
        (total_nats,) = distributed.all_reduce_sum(total_nats)
        if not math.isfinite(total_nats):
            raise ModelError(NON_FINITE_LOSS_MESSAGE)
        return total_nats / self.batch.target_count, total_nats / math.log(2) / self.byte_count
