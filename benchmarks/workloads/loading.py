"""Load an upload and its result as their users do, and print what each generates.

It needs ONNX Runtime GenAI for a folder with genai_config.json, and Optimum for any other. It
exits with 1 if a folder does not load, or generates nothing.
"""

import argparse
import json
import sys
import traceback
import wave
from pathlib import Path

import numpy as np

from benchmarks.zoo.folder import Array
from benchmarks.zoo.runners import LIBRARY, native_file

PROMPT = "The capital of France is"
_GENAI_SETTINGS = "genai_config.json"


def in_genai(folder: Path, flags: argparse.Namespace, native: bool) -> tuple[list[str], str]:
    """Returns the files that were loaded, and the text."""
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    file = json.loads((folder / _GENAI_SETTINGS).read_bytes())["model"]["decoder"]["filename"]
    if native:
        file = native_file(folder / file).name
        decoder = {"filename": file, "session_options": {"custom_ops_library": LIBRARY}}
        config.overlay(json.dumps({"model": {"decoder": decoder}}))
    model = genai.Model(config)
    tokenizer, search = genai.Tokenizer(model), genai.GeneratorParams(model)
    prompt = tokenizer.encode(flags.prompt)
    search.set_search_options(do_sample=False, max_length=len(prompt) + flags.tokens)
    generator = genai.Generator(model, search)
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
    return [file], tokenizer.decode(generator.get_sequence(0)[len(prompt) :])


def in_optimum(folder: Path, flags: argparse.Namespace) -> tuple[list[str], str]:
    import optimum.onnxruntime as optimum
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(flags.prompt, return_tensors="pt")
    loader, echoed = optimum.ORTModelForCausalLM, inputs["input_ids"].shape[1]
    if (folder / "preprocessor_config.json").exists():
        extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
        rate = extractor.sampling_rate
        inputs = extractor(_sound(flags.sound, rate), sampling_rate=rate, return_tensors="pt")
        loader, echoed = optimum.ORTModelForSpeechSeq2Seq, 0
    elif transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder:
        loader, echoed = optimum.ORTModelForSeq2SeqLM, 0
    model = loader.from_pretrained(folder)
    if width := getattr(model.config, "d_kv", None):
        # Optimum 2.1 takes it for the hidden size over the heads, so no merged Flan-T5-small runs.
        model.decoder.embed_size_per_head = width
    tokens = model.generate(**inputs, max_new_tokens=flags.tokens, do_sample=False, num_beams=1)
    files = [Path(part.path).name for part in getattr(model, "parts", [model])]
    return files, tokenizer.decode(tokens[0, echoed:], skip_special_tokens=True)


def _sound(path: Path | None, rate: int) -> Array:
    if not path:
        sys.exit("This model listens. Name a recording with --sound.")
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            sys.exit(f"--sound takes a WAV file of 16 bits, which {path} is not.")
        levels = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
        sound = levels.reshape(-1, file.getnchannels()).mean(axis=1)
        length = len(sound) * rate // file.getframerate()
    # Resampled in the spectrum, since Optimum's environment has no library for it.
    return np.asarray(np.fft.irfft(np.fft.rfft(sound), length) * length / len(sound))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.workloads.loading", description=__doc__)
    add = parser.add_argument
    add("upload", type=Path, help="the folder that the exporter wrote")
    add("result", type=Path, help="the job's output folder")
    add("--prompt", default=PROMPT, help="for a model that reads text")
    add("--sound", type=Path, metavar="WAV", help="for a model that listens")
    add("--tokens", type=int, default=12, metavar="N", help="how many to generate, 12 by default")
    add("--native", action="store_true", help="with GenAI, load the native model too")
    flags = parser.parse_args()
    for folder in (flags.upload, flags.result):
        # Optimum would take the name for one on the Hub.
        if not any(folder.glob("*.onnx")):
            parser.error(f"{folder} is not a folder with an .onnx file")
    is_genai = (flags.upload / _GENAI_SETTINGS).exists()
    if flags.native and not is_genai:
        parser.error(f"--native needs an upload with {_GENAI_SETTINGS}")
    folders = {"upload": flags.upload, "result": flags.result}
    has_failed = False
    for name, folder in (folders | ({"native": flags.result} if flags.native else {})).items():
        try:
            files, text = (
                in_genai(folder, flags, name == "native") if is_genai else in_optimum(folder, flags)
            )
        except ModuleNotFoundError as error:
            needs = f"requirements-{'genai' if is_genai else 'optimum'}.txt"
            parser.exit(2, f"{error}. Use an environment with benchmarks/workloads/{needs}.\n")
        except Exception as error:
            traceback.print_exc()
            print(f"{name} failed: {error}", flush=True)
            has_failed = True
        else:
            print(f"{name} ({', '.join(files)}): {text!r}", flush=True)
            has_failed |= not text.strip()
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
