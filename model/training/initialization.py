"""Data-dependent initialization: PMI-SVD token embeddings, and a copy head from latent semantic analysis (LSA).

Both take seconds to compute, and produce ordinary weights that any Qwen3 runtime can load.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from model.data.dataloader import Dataset, sample_examples
from model.data.packing import Example
from model.gpt import GPT

SAMPLE_TOKENS = 2_000_000

MAX_SVD_RANK = 192  # for each of the left and right contexts
COUNT_SMOOTHING = 0.5
PMI_SCALE = 0.3
PMI_FREQUENCY_EXPONENT = 0.25
NOISE_SCALE = 0.2  # separates tokens with identical counts
# Through the tied head, a token's own logit starts near width * std, so both scales shrink above a reference width.
EMBEDDING_STD = 0.06
EMBEDDING_REFERENCE_WIDTH = 192
FINAL_NORM_REFERENCE_WIDTH = 384
WIDTH_PER_BIAS_DIMENSION = 16
BIAS_MEAN = 2.4  # in units of the embedding's standard deviation
BIAS_SLOPE = 0.1  # per unit of log frequency
BIAS_RESIDUAL_SCALE = 0.3  # of the PMI vectors, in the bias dimensions
RMS_SAMPLE_TOKENS = 10_000

TOPIC_VECTOR_NORM = 0.5
IDENTITY_VECTOR_NORM = 0.4
COPY_HEAD_GAIN = 0.5
SATURATION_IDF = 5.0  # a token in at most 1 of 150 documents has a topic vector of full norm
COMMON_TOKEN_MASS = 0.75  # the most frequent tokens, up to this fraction of the text, get no identity vector
LSA_OVERSAMPLING = 9
LSA_ITERATIONS = 4


def sample_documents(weighted_datasets: Sequence[tuple[Dataset, float]]) -> list[Example]:
    total_weight = sum(weight for _, weight in weighted_datasets)
    documents = []
    for dataset, weight in weighted_datasets:
        documents += sample_examples(dataset, SAMPLE_TOKENS * weight / total_weight)
    return documents


def initialize_embedding(model: GPT, documents: Sequence[Example], seed: int) -> None:
    """Set the embedding from an SVD of the pointwise mutual information (PMI) of adjacent tokens in `documents`."""
    ids = _concatenate_ids(documents)
    vocab_size = model.config.vocab_size
    width = model.config.width
    counts = torch.bincount(ids, minlength=vocab_size) + COUNT_SMOOTHING
    torch.manual_seed(seed)

    vectors = _compute_pmi_vectors(ids, counts, rank=min(width // 2, MAX_SVD_RANK, vocab_size))
    random_rotation = torch.linalg.qr(torch.randn(width, vectors.shape[1]))[0].T
    vectors = (vectors - vectors.mean(0)) @ random_rotation
    std = EMBEDDING_STD * min(1, EMBEDDING_REFERENCE_WIDTH / width) ** 0.5
    noise = NOISE_SCALE * torch.randn(vocab_size, width)
    embedding = std * (vectors / vectors.std() + noise) / (1 + NOISE_SCALE**2) ** 0.5

    # The first dimensions are nearly constant, and increase slightly with the token's log frequency. Through the tied
    # head they act as the output bias that the architecture lacks.
    bias_size = max(1, width // WIDTH_PER_BIAS_DIMENSION)
    bias_mean = BIAS_MEAN * std
    log_frequencies = (counts / counts.sum()).log()
    mean_log_frequency = log_frequencies @ log_frequencies.exp()
    bias = bias_mean * (1 + BIAS_SLOPE * (log_frequencies - mean_log_frequency))
    embedding[:, :bias_size] = BIAS_RESIDUAL_SCALE * embedding[:, :bias_size] + bias[:, None]
    embedding_rms = embedding[ids[:RMS_SAMPLE_TOKENS]].square().mean().sqrt()
    with torch.no_grad():
        model.embedding.weight.copy_(embedding)
        model.norm.weight.fill_(min(1, FINAL_NORM_REFERENCE_WIDTH / width) ** 0.5)
        model.norm.weight[:bias_size] = embedding_rms / (bias_size * bias_mean**2 * BIAS_SLOPE)


def initialize_copy_head(model: GPT, documents: Sequence[Example], add_identity_vectors: bool) -> None:
    """Make one attention head of the first block copy topic vectors from the context to the output.

    The last embedding dimensions hold each token's LSA vector, and the head's value and output projections are the
    identity on them. Through the tied head, tokens related to the attended ones become more likely. Random identity
    vectors also distinguish rare tokens within a topic, such as names. The attention pattern is left to training.
    """
    config = model.config
    size = min(config.width // 4, config.head_dim)
    ids = _concatenate_ids(documents)
    lengths = [len(document.ids) for document in documents]
    document_indices = torch.from_numpy(np.repeat(np.arange(len(documents)), lengths))
    vectors = TOPIC_VECTOR_NORM * _compute_topic_vectors(ids, document_indices, config.vocab_size, size)
    if add_identity_vectors:
        counts = torch.bincount(ids, minlength=config.vocab_size)
        sorted_counts = counts.sort(descending=True).values
        count_threshold = sorted_counts[sorted_counts.cumsum(0) > COMMON_TOKEN_MASS * counts.sum()][0]
        is_rare = counts < count_threshold
        vectors += IDENTITY_VECTOR_NORM * F.normalize(torch.randn_like(vectors)) * is_rare[:, None]
    attention = model.blocks[0].get_submodule("attention")
    with torch.no_grad():
        model.embedding.weight[:, -size:] = vectors
        value_projection = attention.get_parameter("qkv.weight")[2 * config.width :]
        value_projection[:size] = torch.eye(config.width)[-size:]
        attention.get_parameter("out.weight")[-size:, :size] = COPY_HEAD_GAIN * torch.eye(size)


def _concatenate_ids(documents: Sequence[Example]) -> Tensor:
    return torch.from_numpy(np.fromiter(chain.from_iterable(document.ids for document in documents), np.int64))


def _compute_pmi_vectors(ids: Tensor, counts: Tensor, rank: int) -> Tensor:
    """Return (vocab_size, 2 * rank): a unit vector for each token's successors, and one for its predecessors."""
    vocab_size = len(counts)
    bigrams, bigram_counts = torch.unique(ids[:-1] * vocab_size + ids[1:], return_counts=True)
    first_ids = bigrams // vocab_size
    second_ids = bigrams % vocab_size
    count_products = counts[first_ids] * counts[second_ids]
    smoothed_pmi = torch.log1p(PMI_SCALE * bigram_counts * len(ids) / count_products)
    weighted_pmi = smoothed_pmi * count_products**PMI_FREQUENCY_EXPONENT
    shape = (vocab_size, vocab_size)
    left, singular_values, right = _compute_sparse_svd(first_ids, second_ids, weighted_pmi, shape, rank)
    return torch.cat([F.normalize(factor * singular_values.sqrt(), dim=1) for factor in (left, right)], dim=1)


def _compute_topic_vectors(ids: Tensor, document_indices: Tensor, vocab_size: int, size: int) -> Tensor:
    """Return LSA vectors (vocab_size, size), scaled by inverse document frequency (IDF)."""
    document_count = int(document_indices[-1]) + 1
    occurrences = torch.unique(ids * document_count + document_indices)
    rows = occurrences // document_count
    columns = occurrences % document_count
    document_frequencies = torch.bincount(rows, minlength=vocab_size)
    idf = ((document_count + 1) / (document_frequencies + 1)).log()
    values = idf[rows] / torch.bincount(columns)[columns].sqrt()
    rank = size + LSA_OVERSAMPLING
    shape = (max(vocab_size, rank), max(document_count, rank))
    components, _, _ = _compute_sparse_svd(rows, columns, values, shape, rank, LSA_ITERATIONS)
    topic_vectors = F.normalize(components[:vocab_size, 1 : size + 1])  # the first component encodes only frequency
    return topic_vectors * (idf / SATURATION_IDF).clamp(max=1)[:, None]


def _compute_sparse_svd(
    rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int], rank: int, iterations: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    with torch.sparse.check_sparse_tensor_invariants(False):  # type: ignore[no-untyped-call]
        matrix = torch.sparse_coo_tensor(torch.stack((rows, columns)), values, shape)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # otherwise the signs of the singular vectors depend on the thread count
    try:
        return torch.svd_lowrank(matrix.coalesce(), rank, iterations)
    finally:
        torch.set_num_threads(thread_count)
