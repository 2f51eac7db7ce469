"""Speak sentences to a WAV file with a Piper voice, with and without the provider, and print both times."""

import argparse
import json
import os
import time
import unicodedata
import wave
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import libkernels as lk  # noqa: E402
import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402

SENTENCES = [
    # The quick brown fox jumps over the lazy dog, and then it runs far away into the forest.
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn ɪt ɹˈʌnz fˈɑːɹ ɐwˈeɪ ˌɪntʊ ðə fˈɔːɹɪst.",
    # The dog does not wake up.
    "ðə dˈɑːɡ dˈʌz nˌɑːt wˈeɪk ˈʌp.",
    # It dreams of a long walk by the river.
    "ɪt dɹˈiːmz əvə lˈɔŋ wˈɔːk baɪ ðə ɹˈɪvɚ.",
    # When evening comes, the fox is back, and both of them are hungry.
    "wɛn ˈiːvnɪŋ kˈʌmz, ðə fˈɑːks ɪz bˈæk, ænd bˈoʊθ ʌv ðˌɛm ɑːɹ hˈʌŋɡɹi.",
]
VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def download_voice() -> Path:
    from huggingface_hub import hf_hub_download

    hf_hub_download(VOICES, f"{VOICE}.json")
    return Path(hf_hub_download(VOICES, VOICE))


def read_config(voice: Path) -> Any:
    return json.loads(Path(f"{voice}.json").read_bytes())


def inputs_for(phonemes: str, config: Any) -> dict[str, Any]:
    """Without the voice's random noise, so that two runs can be compared."""
    ids = config["phoneme_id_map"]
    phonemes = unicodedata.normalize("NFD", " ".join(phonemes.split()))
    if not phonemes:
        raise ValueError("there are no phonemes to speak")
    if unknown := set(phonemes) - set(ids):
        raise ValueError(f"the voice has no phonemes {sorted(unknown)}; it takes IPA, as espeak-ng writes it")
    # A voice takes a start mark, a pad after each symbol, and an end mark.
    sequence = [number for symbol in "_".join(f"^{phonemes}$") for number in ids[symbol]]
    inputs = {"input": np.array([sequence]), "input_lengths": np.array([len(sequence)])}
    inputs["scales"] = np.array([0, config["inference"]["length_scale"], 0], np.float32)
    return inputs | ({"sid": np.array([0])} if config["num_speakers"] > 1 else {})


def speak(session: Any, sentences: list[str], config: Any) -> tuple[Any, float]:
    """Return the samples, and their time. Each sentence is spoken once, so each brings new sizes."""
    inputs = [inputs_for(sentence, config) for sentence in sentences]
    session.run(None, inputs_for(".", config))  # a session's first run prepares its weights
    start = time.perf_counter()
    samples = [session.run(None, each)[0].ravel() for each in inputs]
    return np.concatenate(samples), time.perf_counter() - start


def write_wav(path: Path, samples: Any, rate: int) -> None:
    with path.open("wb") as file, wave.open(file, "wb") as sound:
        sound.setparams((1, 2, rate, len(samples), "NONE", ""))
        sound.writeframes((np.clip(samples, -1, 1) * 32767).astype(np.int16).tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sentences", nargs="*", default=SENTENCES, help="in IPA, as `espeak-ng --ipa` prints them"
    )
    parser.add_argument("--voice", type=Path, help=f"an .onnx file beside its .onnx.json (default: {VOICE})")
    parser.add_argument("--output", type=Path, default=Path("speech.wav"))
    arguments = parser.parse_args()
    try:
        voice = arguments.voice or download_voice()
        config = read_config(voice)
        plain, plain_seconds = speak(onnxruntime.InferenceSession(voice), arguments.sentences, config)
        samples, seconds = speak(lk.onnxruntime.session(voice), arguments.sentences, config)
        write_wav(arguments.output, samples, config["audio"]["sample_rate"])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Wrote {len(samples) / config['audio']['sample_rate']:.1f} s of speech to {arguments.output}")
    print(f"ONNX Runtime alone: {plain_seconds * 1e3:.0f} ms\nwith libkernels:    {seconds * 1e3:.0f} ms")
    print(f"The samples differ by at most {np.abs(samples - plain).max():.1e}")


if __name__ == "__main__":
    main()
