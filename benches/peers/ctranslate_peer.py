"""CTranslate2, on its own conversion of the checkpoint."""

import os

from .timing import Timing, Trial


def time_ctranslate(trial: Trial) -> Timing:
    import ctranslate2

    row, converted = trial.row, trial.checkpoint.folder / "ctranslate2"
    if not converted.exists():
        ctranslate2.converters.TransformersConverter(str(trial.checkpoint.folder)).convert(str(converted))
    # The same precision as the other peers: quantized weights would be other work.
    precision = "float16" if trial.cuda else "float32"
    threads = 0 if trial.cuda else os.cpu_count()
    translator = ctranslate2.Translator(
        str(converted), trial.torch_device, compute_type=precision, intra_threads=threads
    )
    sources = [encoding.tokens for encoding in trial.checkpoint.tokenizer.encode_batch(trial.texts)]
    lengths = {"min_decoding_length": row.new_tokens, "max_decoding_length": row.new_tokens}
    seconds = trial.time(lambda: translator.translate_batch(sources, beam_size=row.beams, **lengths))
    return Timing(seconds, f"{ctranslate2.__version__}, {precision} on {'CUDA' if trial.cuda else 'the CPU'}")
