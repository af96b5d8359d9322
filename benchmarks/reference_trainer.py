"""The GPT-2 baseline for the scorecard: transformers' GPT-2, AdamW and cosine decay, in the device's precision.

Run on a workspace, it pretrains on the sentences alone (on all text if there are none), tunes on the
dialogues, and saves a directory to score with `pipeline eval --transformers OUT`:

    python -m benchmarks.reference_trainer WORKSPACE OUT --preset small --minutes 8.5
"""

import argparse
import math
import time

import tokenizers
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from model.chat_format import CHAT_TEMPLATE
from model.config import Config
from model.data.dataloader import DataLoader, DataLoaderState
from model.data.datasets import DialogueDataset
from model.tokenizer import EOS, Tokenizer
from model.training.devices import DeviceConfig, choose_device
from pipeline.store import splits
from pipeline.training.mixture import Mixture
from pipeline.training.token_cache import TokenCache, choose_vocab_size
from pipeline.workspace import Workspace

BATCH_TOKENS = 4096  # tokens
WARMUP_FRACTION = 0.05  # of the time


class GPT2Baseline(torch.nn.Module):
    """GPT-2 of the depth and width of `config`. It has no dropout, which only slows a run of a few epochs."""

    def __init__(self, config: Config, tokenizer: Tokenizer) -> None:
        super().__init__()
        sizes = {"n_layer": config.layers, "n_embd": config.width, "n_head": config.heads}
        options = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "activation_function": "gelu_pytorch_tanh"}
        special_token_ids = {"bos_token_id": tokenizer.eos, "eos_token_id": tokenizer.eos}
        self.gpt2 = GPT2LMHeadModel(
            GPT2Config(
                vocab_size=tokenizer.vocab_size, n_positions=config.context, **sizes, **options, **special_token_ids
            )
        )

    def loss(self, tokens: Tensor, targets: Tensor, document_ids: Tensor) -> Tensor:
        # Positions that start again tell transformers where the texts packed into a row begin.
        positions = (document_ids[:, :, None] == document_ids[:, None, :]).tril(-1).sum(-1)
        logits = self.gpt2(tokens, position_ids=positions, use_cache=False).logits
        return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def train_baseline(
    model: GPT2Baseline,
    loader: DataLoader,
    device_config: DeviceConfig,
    seconds: float,
    learning_rate: float,
    batch_tokens: int = BATCH_TOKENS,
) -> int:
    """Train for `seconds`, and return the number of training tokens."""
    model.to(device_config.device).train()
    matrices = [weight for weight in model.parameters() if weight.dim() == 2]
    vectors = [weight for weight in model.parameters() if weight.dim() < 2]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, learning_rate, betas=(0.9, 0.95), fused=True)
    scaler = torch.amp.GradScaler(device_config.device.type, enabled=device_config.dtype == torch.float16)
    start_time = time.monotonic()
    tokens = 0
    for batch, _ in loader.iter_batches(max(1, batch_tokens // loader.sequence_length), DataLoaderState()):
        with device_config.autocast():
            loss = model.loss(*batch.to(device_config.device))
        scaler.scale(loss).backward()
        progress = min(1.0, (time.monotonic() - start_time) / seconds)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * min(
                progress / WARMUP_FRACTION, 0.1 + 0.45 * (1 + math.cos(math.pi * progress))
            )
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        tokens += batch.tokens.numel()
        if progress == 1:
            break
    model.eval()
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Workspace)
    parser.add_argument("output_directory")
    parser.add_argument("--preset", default="16m")
    parser.add_argument("--minutes", type=float, default=10, help="half for pretraining, half for SFT")
    parser.add_argument("--rate", type=float, default=2e-3)
    args = parser.parse_args()

    config = Config.preset(args.preset)
    device_config = choose_device()
    summary = splits.summarize_corpus(args.workspace)
    cache = TokenCache(args.workspace, summary)
    tokenizer = cache.get_tokenizer(choose_vocab_size(summary, config.vocab_size))
    datasets = Mixture(cache, tokenizer, config.context, wordlist=None).train
    pretraining_datasets = [datasets["sentences"]] if "sentences" in datasets else list(datasets.values())
    sft_datasets = [DialogueDataset(list(splits.iter_dialogues(args.workspace, "train")), tokenizer, config.context)]
    torch.manual_seed(0)
    model = GPT2Baseline(config, tokenizer)
    for stage, stage_datasets in (("pretraining", pretraining_datasets), ("SFT", sft_datasets)):
        loader = DataLoader([(dataset, dataset.tokens) for dataset in stage_datasets], seed=0)
        print(f"{stage}: {train_baseline(model, loader, device_config, 30 * args.minutes, args.rate):,} tokens")
    model.gpt2.save_pretrained(args.output_directory)
    backend = tokenizers.Tokenizer.from_str(tokenizer.dumps())
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=EOS, chat_template=CHAT_TEMPLATE).save_pretrained(
        args.output_directory
    )


if __name__ == "__main__":
    main()
