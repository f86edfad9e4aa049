"""Other inference engines, in float32. Each converts a checkpoint, and samples from token ids.

Without end tokens, a sample has exactly the number of tokens that is asked for. No top-k applies.
"""

import importlib.util
import itertools
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Work(NamedTuple):
    prompts: list[list[int]]
    samples: int
    tokens: int
    temperature: float = 1.0
    top_p: float = 0.9
    ends: tuple[int, ...] = ()

    @property
    def context(self) -> int:
        return -(-(max(map(len, self.prompts)) + self.tokens + 1) // 256) * 256


Sampler = Callable[[Work], list[list[int]]]  # to the new tokens, by prompt and then by sample


class CTranslate2:
    name, needs = "CTranslate2", "the package ctranslate2"

    def installed(self) -> bool:
        return bool(importlib.util.find_spec("ctranslate2"))

    def settings(self, cores: int, work: Work) -> list[dict[str, Any]]:
        """The best that we have found comes first. A batch is counted in prompts."""
        batches = (2, 1, 4) if work.samples > 1 else (64, 128, 32)
        workers = dict.fromkeys((1, cores) if work.ends else (cores, 1))
        options = itertools.product(workers, batches, (False, True))
        return [{"workers": w, "batch": batch, "mkl": mkl} for w, batch, mkl in options]

    def convert(self, source: str, folder: Path) -> None:
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(source).convert(str(folder / self.name), quantization="float32")

    @contextmanager
    def started(
        self, folder: Path, cores: int, context: int, workers: int, batch: int, mkl: bool
    ) -> Iterator[Sampler]:
        os.environ["CT2_USE_MKL"] = os.environ["CT2_USE_EXPERIMENTAL_PACKED_GEMM"] = str(int(mkl))
        import ctranslate2

        path = folder / self.name
        words = json.loads((path / "vocabulary.json").read_bytes())
        threads = {"inter_threads": workers, "intra_threads": cores // workers}
        generator = ctranslate2.Generator(str(path), compute_type="float32", **threads)

        def sample(work: Work) -> list[list[int]]:
            results = generator.generate_batch(
                [[words[token] for token in prompt] for prompt in work.prompts],
                max_batch_size=min(batch, -(-len(work.prompts) // workers)),
                num_hypotheses=work.samples,
                min_length=0 if work.ends else work.tokens,
                end_token=list(work.ends) or None,
                max_length=work.tokens,
                include_prompt_in_result=False,
                sampling_topk=0 if work.temperature else 1,
                sampling_topp=work.top_p,
                sampling_temperature=work.temperature or 1,
            )
            return [tokens for result in results for tokens in result.sequences_ids]

        yield sample


class LlamaCpp:
    name, needs = "llama.cpp", "llama-server on the PATH, and the package gguf"

    def installed(self) -> bool:
        return bool(shutil.which("llama-server") and importlib.util.find_spec("gguf"))

    def settings(self, cores: int, work: Work) -> list[dict[str, Any]]:
        """The best that we have found comes first. A slot holds one sample."""
        slots = (100, 50, 250) if work.samples > 1 else (32, 64)
        way = -1 if work.ends else 1  # long answers do better with a cache each, and no flash
        options = itertools.product(slots, (1, 0)[::way], ("on", "off")[::way])
        return [{"slots": n, "unified": bool(one), "flash": flash} for n, one, flash in options]

    def convert(self, source: str, folder: Path) -> None:
        """For a Llama with SmolLM's tokenizer; llama.cpp's own script is only in its source."""
        import gguf
        import transformers

        network = transformers.AutoModelForCausalLM.from_pretrained(source, dtype="float32")
        tokenizer, config = transformers.AutoTokenizer.from_pretrained(source), network.config
        file = gguf.GGUFWriter(folder / self.name, "llama")
        file.add_context_length(config.max_position_embeddings)
        file.add_embedding_length(config.hidden_size)
        file.add_block_count(config.num_hidden_layers)
        file.add_feed_forward_length(config.intermediate_size)
        file.add_head_count(config.num_attention_heads)
        file.add_head_count_kv(config.num_key_value_heads)
        file.add_layer_norm_rms_eps(config.rms_norm_eps)
        file.add_rope_freq_base(config.rope_parameters["rope_theta"])
        file.add_tokenizer_model("gpt2")
        file.add_tokenizer_pre("smollm")
        file.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
        special, kind = tokenizer.added_tokens_decoder, gguf.TokenType
        kinds = [kind.CONTROL if t in special else kind.NORMAL for t in range(config.vocab_size)]
        file.add_token_types(kinds)
        merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
        file.add_token_merges([" ".join(pair) for pair in merges])
        file.add_eos_token_id(config.eos_token_id)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
        for name, weight in network.named_parameters():
            values = weight.detach().numpy()
            if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not halves
                halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
                values = np.ascontiguousarray(halves.swapaxes(1, 2)).reshape(values.shape)
            file.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values)
        file.write_header_to_file()
        file.write_kv_data_to_file()
        file.write_tensors_to_file()
        file.close()

    @contextmanager
    def started(
        self, folder: Path, cores: int, context: int, slots: int, unified: bool, flash: str
    ) -> Iterator[Sampler]:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        options = (
            f"--host 127.0.0.1 --port {port} --offline --no-ui --device none --threads {cores} "
            f"--parallel {slots} --ctx-size {context * slots} --flash-attn {flash} --cache-ram 0 "
            f"--{'' if unified else 'no-'}kv-unified --cache-type-k f32 --cache-type-v f32"
        )
        command = ["llama-server", "--model", folder / self.name, *options.split()]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def ask(path: str, body: Any = None) -> Any:
            with direct.open(f"http://127.0.0.1:{port}/{path}", body) as reply:
                return json.load(reply)

        def sample(work: Work) -> list[list[int]]:
            request = {
                "n_cmpl": work.samples,  # the prompt runs once for all
                "n_predict": work.tokens,
                "ignore_eos": not work.ends,
                "samplers": ["temperature", "top_p"],
                "temperature": work.temperature,
                "top_p": work.top_p,
                "return_tokens": True,
                "response_fields": ["tokens"],
            }
            bodies = [json.dumps({"prompt": ids, **request}).encode() for ids in work.prompts]
            with ThreadPoolExecutor(slots // work.samples) as pool:
                replies = list(pool.map(ask, itertools.repeat("completion"), bodies))
            samples = itertools.chain(*replies) if work.samples > 1 else replies
            return [sample["tokens"] for sample in samples]

        log = folder / "llama-server.log"
        with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
            try:
                while server.poll() is None and not _answers(ask):
                    time.sleep(0.1)
                if server.poll() is not None:
                    raise RuntimeError(f"llama-server has stopped: {log.read_text()[-1000:]}")
                yield sample
            finally:
                server.terminate()


def _answers(ask: Callable[[str], Any]) -> bool:
    try:
        return ask("health")["status"] == "ok"
    except urllib.error.URLError:  # it is still loading
        return False


class Vllm:
    name, needs = "vLLM", "its build for CPUs"

    def installed(self) -> bool:
        return bool(importlib.util.find_spec("vllm"))

    def settings(self, cores: int, work: Work) -> list[dict[str, Any]]:
        """The best that we have found comes first. A block of the cache is counted in tokens."""
        options = itertools.product((False, True), (32, 128))
        return [{"compiled": compiled, "block": block} for compiled, block in options]

    def convert(self, source: str, folder: Path) -> None:
        """It reads the checkpoint as it is."""
        from huggingface_hub import snapshot_download

        files = snapshot_download(source, allow_patterns=["config.json", "model.safetensors"])
        (folder / self.name).symlink_to(files)

    @contextmanager
    def started(
        self, folder: Path, cores: int, context: int, compiled: bool, block: int
    ) -> Iterator[Sampler]:
        os.environ.update(
            VLLM_TARGET_DEVICE="cpu",
            VLLM_ENABLE_V1_MULTIPROCESSING="0",  # or it keeps a core for its scheduler
            VLLM_LOGGING_LEVEL="ERROR",
            VLLM_NO_USAGE_STATS="1",  # these three keep it off the network
            VLLM_HOST_IP="127.0.0.1",
            GLOO_SOCKET_IFNAME="lo",
        )
        import vllm

        engine = vllm.LLM(
            str(folder / self.name),
            skip_tokenizer_init=True,
            dtype="float32",
            enforce_eager=not compiled,
            block_size=block,
            max_model_len=context,
            max_num_seqs=400,
            kv_cache_memory_bytes=2**32,
        )

        def sample(work: Work) -> list[list[int]]:
            settings = vllm.SamplingParams(
                n=work.samples,
                max_tokens=work.tokens,
                ignore_eos=not work.ends,
                stop_token_ids=list(work.ends),
                temperature=work.temperature,
                top_p=work.top_p,
                detokenize=False,
            )
            prompts = [{"prompt_token_ids": ids} for ids in work.prompts]
            replies = engine.generate(prompts, settings, use_tqdm=False)
            return [list(sample.token_ids) for reply in replies for sample in reply.outputs]

        yield sample


ENGINES = [CTranslate2(), LlamaCpp(), Vllm()]
