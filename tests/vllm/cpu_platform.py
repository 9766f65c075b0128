"""A vLLM platform for a CPU. PyPI's wheel has no CPU extension, so its operators are plain PyTorch here.

They do attention, the bookkeeping of a batch, and greedy sampling. None multiplies by a weight.
"""

import torch
from vllm.platforms.interface import Platform, PlatformEnum


def each_request(mapping, starts):
    """Its place in the batch, its slot in the runner's tables, and the range of its tokens."""
    for index, slot in enumerate(mapping.tolist()):
        yield index, slot, int(starts[index]), int(starts[index + 1])


def init_cpu_memory_env(nodes):
    """It would bind memory to a NUMA node."""


def get_scheduler_metadata(*_):
    return torch.empty(0)


def cpu_attn_reshape_and_cache(key, value, keys, values, slots, _, key_scale, value_scale, cache_dtype):
    used = (slots >= 0).nonzero()[:, 0]
    blocks, offsets = slots[used] // keys.shape[2], slots[used] % keys.shape[2]
    for cache, new, scale in ((keys, key[used], key_scale), (values, value[used], value_scale)):
        if cache.dtype == torch.uint8:
            new = (new / scale).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
        cache[blocks, :, offsets] = new


def cached(cache, blocks, scale):
    """[heads, positions, width]."""
    rows = cache[blocks].transpose(0, 1).flatten(1, 2)
    return rows.view(torch.float8_e4m3fn).double() * scale if rows.dtype == torch.uint8 else rows.double()


def cpu_attention_with_kv_cache(query, keys, values, output, starts, lengths, scale, *others):
    is_causal, alibi, window, table, cap, _, sinks, _, key_scale, value_scale, _ = others
    assert (is_causal, alibi, cap) == (True, None, 0)
    sharing = query.shape[1] // keys.shape[1]
    for index, length, first, last in each_request(lengths, starts):
        k = cached(keys, table[index], key_scale)[:, :length].repeat_interleave(sharing, 0)
        v = cached(values, table[index], value_scale)[:, :length].repeat_interleave(sharing, 0)
        # In float64, so that the rounded result does not depend on how a prompt was cut into batches.
        scores = query[first:last].transpose(0, 1).double() @ k.mT * scale
        ages = torch.arange(length - (last - first), length)[:, None] - torch.arange(length)
        scores = scores.masked_fill((ages < 0) | (ages >= (window if window > 0 else length)), -torch.inf)
        total = scores.logsumexp(-1, keepdim=True)
        total = total if sinks is None else torch.logaddexp(total, sinks.double()[:, None, None])
        output[first:last] = ((scores - total).exp() @ v).transpose(0, 1)


def gather_block_table_cpu(table, output, mapping, counts, _):
    for index, slot in enumerate(mapping.tolist()):
        output[index, : counts[slot]] = table[slot, : counts[slot]]


def compute_slot_mapping_cpu(table, slots, mapping, starts, positions, block_size, is_enabled, padding):
    slots.fill_(padding)
    for _, slot, first, last in each_request(mapping, starts):
        own = positions[first:last]
        slots[first:last] = table[slot, own // block_size] * block_size + own % block_size


def prepare_prefill_inputs_cpu(input_ids, next_tokens, mapping, starts, tokens, prompt_lengths, computed):
    for _, slot, first, last in each_request(mapping, starts):
        if computed[slot] < prompt_lengths[slot]:
            input_ids[first:last] = tokens[slot, computed[slot] : computed[slot] + last - first]


def prepare_pos_seq_lens_cpu(mapping, starts, computed, positions, lengths):
    lengths.zero_()
    for index, slot, first, last in each_request(mapping, starts):
        lengths[index] = computed[slot] + last - first
        positions[first:last] = computed[slot] + torch.arange(last - first)


def combine_sampled_and_draft_tokens_cpu(input_ids, mapping, sampled, starts, lengths, prompt_lengths, *_):
    for index, slot, _, last in each_request(mapping, starts):
        if lengths[index] > prompt_lengths[slot]:
            input_ids[last - 1] = sampled[slot].item()
    return starts[1 : len(mapping) + 1].long() - 1


def post_update_cpu(mapping, computed, last_sampled, _, sampled, counts, rejected, starts, tokens, lengths):
    for index, slot, first, last in each_request(mapping, starts):
        computed[slot] += last - first - rejected[index]
        if counts[index]:
            tokens[slot, lengths[slot]] = last_sampled[slot] = sampled[index, 0]
            lengths[slot] += 1


def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


for operator in (
    init_cpu_memory_env,
    get_scheduler_metadata,
    cpu_attn_reshape_and_cache,
    cpu_attention_with_kv_cache,
    gather_block_table_cpu,
    compute_slot_mapping_cpu,
    prepare_prefill_inputs_cpu,
    prepare_pos_seq_lens_cpu,
    combine_sampled_and_draft_tokens_cpu,
    post_update_cpu,
    gumbel_sample_cpu,
):
    setattr(torch.ops._C, operator.__name__, operator)

# vLLM's compiler looks for these in each graph. None is called.
for name in (
    "rotary_embedding",
    "rms_norm",
    "rms_norm_static_fp8_quant",
    "rms_norm_dynamic_per_token_quant",
    "fused_add_rms_norm",
    "fused_add_rms_norm_static_fp8_quant",
    "fused_qk_norm_rope",
    "silu_and_mul",
    "silu_and_mul_quant",
):
    torch.library.define(f"_C::{name}", "() -> ()")

# For AMX, vLLM would have the missing extension pack each embedding table.
torch.cpu._is_amx_tile_supported = lambda: False


class CpuPlatform(Platform):
    _enum = PlatformEnum.CPU
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    supported_dtypes = (torch.bfloat16, torch.float16, torch.float32)

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = "vllm.v1.worker.cpu_worker.CPUWorker"
        config.scheduler_config.async_scheduling = False
        config.compilation_config.cudagraph_capture_sizes = []
        config.compilation_config.compile_sizes = []
        config.compilation_config.ir_enable_torch_wrap = False

    @classmethod
    def get_attn_backend_cls(cls, *_, **__):
        return "cpu_attention.Backend"

    @classmethod
    def get_device_communicator_cls(cls):
        return "vllm.distributed.device_communicators.cpu_communicator.CpuCommunicator"

    get_device_name = classmethod(lambda cls, device_id=0: "cpu")
    get_current_memory_usage = classmethod(lambda cls, device=None: 0)
    import_kernels = classmethod(lambda cls: None)
    inference_mode = classmethod(lambda cls: torch.no_grad())
    is_pin_memory_available = classmethod(lambda cls: False)
    manual_seed_all = set_device = classmethod(lambda cls, _: None)
    opaque_attention_op = support_hybrid_kv_cache = classmethod(lambda cls: True)
    uses_standalone_cpu_model_runner = classmethod(lambda cls: True)
