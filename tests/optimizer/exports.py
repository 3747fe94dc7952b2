"""Tiny models of the structures that people deploy, in folders as their exporters write them.

An export is a dict of files: models, texts, and what becomes JSON.
"""

import json

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.intake.workload import read_workload
from fusewright.optimizer.options import parse_options
from tests.graphs import normal, parse_model

HEADS, WIDTH, DEPTH = 2, 16, 32
BANDS, FRAMES, LONGEST_TEXT = 8, 10, 12
SPECIAL = ["<unk>", "<s>", "</s>", "<|en|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]
WORDS = [
    *("the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "tree", "red", "old", "big"),
    *("and", "but", "sun", "rain", "fell", "rose", "café", "very", "user", "assistant", "system"),
]
VOCABULARY = [*SPECIAL, *WORDS]
START, END, ENGLISH, GERMAN, TRANSCRIBE, NO_TIMES = range(1, 7)

_MARK = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
_FIRST, _SECOND = ({"Sequence": {"id": name, "type_id": n}} for n, name in enumerate("AB"))
_START = {"SpecialToken": {"id": "<s>", "type_id": 0}}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [
        {"id": n, "content": token, "special": True, **_MARK} for n, token in enumerate(SPECIAL)
    ],
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [_START, _FIRST],
        "pair": [_START, _FIRST, _START, _SECOND],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [START], "tokens": ["<s>"]}},
    },
    "model": {
        "type": "WordPiece",
        "unk_token": "<unk>",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {word: number for number, word in enumerate(VOCABULARY)},
    },
}
CHAT_TEMPLATE = (
    "{% for each in messages %}{{ bos_token }} {{ each.role }} {{ each.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}<s> assistant{% endif %}"
)
TEXT_FILES = {
    "tokenizer.json": TOKENIZER,
    "tokenizer_config.json": {"bos_token": "<s>", "chat_template": CHAT_TEMPLATE},
}
WHISPER_RULES = {
    "decoder_start_token_id": START,
    "eos_token_id": END,
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": ENGLISH, "<|de|>": GERMAN},
    "task_to_id": {"transcribe": TRANSCRIBE},
    "no_timestamps_token_id": NO_TIMES,
    "forced_decoder_ids": [[1, None], [2, TRANSCRIBE]],
    "suppress_tokens": [0, START, ENGLISH, GERMAN, TRANSCRIBE, NO_TIMES],
    "begin_suppress_tokens": [END],
}


def ids_of(text):
    return [VOCABULARY.index(word) for word in text.split()]


def sentences(count, seed=0, shortest=6, longest=14):
    random = np.random.default_rng(seed)
    lengths = random.integers(shortest, longest + 1, count)
    return [" ".join(random.choice(WORDS, length)) for length in lengths]


def json_lines(records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records)


def save(path, content):
    """A dict becomes a folder, unless the name is that of a JSON or an .npz file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, ir.Model):
        save_model(content, path)
    elif isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif path.suffix == ".json":
        path.write_text(json.dumps(content))
    elif path.suffix == ".npz":
        np.savez(path, **content)
    else:
        for name, inner in content.items():
            save(path / name, inner)
    return path


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


def workload_of(folder, files, calibration=None, evaluation=None, **options):
    """Each set of samples is a dict of files."""
    sets = {"calibration": calibration, "evaluation": evaluation}
    samples = [save(folder / name, its) if its else None for name, its in sets.items()]
    model = save(folder / "model", files)
    return read_workload(model, samples, parse_options(options), 0, folder / "scratch")


# Weights and constants, of which a model gets those that it names.
_WEIGHTS = {
    "zero": 0,
    "one": 1,
    "two": 2,
    "last": -1,
    "at_one": [1],
    "at_end": [-1],
    "never": -1e4,
    "head_axes": [1, 2],
    "split": [0, 0, HEADS, WIDTH],
    "join": [0, 0, DEPTH],
    "half": 0.5,
    "table": normal(len(VOCABULARY), DEPTH),
    "places": normal(160, DEPTH),
    "w_logits": normal(DEPTH, len(VOCABULARY), scale=0.3),
    "w_bands": normal(BANDS, DEPTH, scale=0.5),
    "w_score": normal(DEPTH, 1, scale=0.2),
    **{
        f"w_{name}": normal(DEPTH, DEPTH, seed=seed, scale=DEPTH**-0.5)
        for seed, name in enumerate(("q", "k", "v", "o", "cq", "ck", "cv", "co", "up", "down"))
    },
    "softer": WIDTH**-0.5,
    "cosines": np.cos(np.arange(160)[:, None] * 0.5 ** np.arange(WIDTH // 2)),
    "sines": np.sin(np.arange(160)[:, None] * 0.5 ** np.arange(WIDTH // 2)),
}


def model_of(inputs, outputs, body, **weights):
    """In the name of an input or an output, two underscores become a dot."""
    graph = f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}"
    words = {*"".join(c if c.isalnum() or c == "_" else " " for c in body).split()}
    used = {name: each for name, each in (_WEIGHTS | weights).items() if name in words}
    model = parse_model(graph, domains={"com.microsoft": 1} if "microsoft" in body else {}, **used)
    for value in (*model.graph.inputs, *model.graph.outputs):
        value.name = value.name.replace("__", ".")
    for node in model.graph.all_nodes():
        node.name = f"{node.outputs[0].name}_node"
    return model


def _heads(result, source, weight):
    return f"""
        {result}_flat = MatMul({source}, {weight})  {result}_split = Reshape({result}_flat, split)
        {result} = Transpose<perm = [0, 2, 1, 3]>({result}_split)
    """


def _attention(result, source, keys, values, weights, allowed=None):
    """With its residual."""
    masking = f"Where({allowed}, #_soft, never)" if allowed else "Identity(#_soft)"
    return f"""
        {_heads("#_q", source, f"w_{weights}q")}  #_keys = Transpose<perm = [0, 1, 3, 2]>({keys})
        #_scores = MatMul(#_q, #_keys)  #_soft = Mul(#_scores, softer)  #_masked = {masking}
        #_shares = Softmax<axis = -1>(#_masked)  #_mixed = MatMul(#_shares, {values})
        #_back = Transpose<perm = [0, 2, 1, 3]>(#_mixed)  #_joined = Reshape(#_back, join)
        #_out = MatMul(#_joined, w_{weights}o)  # = Add({source}, #_out)
    """.replace("#", result)


def _feed_forward(result, source):
    return f"""
        #_up = MatMul({source}, w_up)  #_inner = Relu(#_up)  #_down = MatMul(#_inner, w_down)
        # = Add({source}, #_down)
    """.replace("#", result)


def _real_tokens(result, mask):
    return f"{result}_flags = Cast<to = 9>({mask})  {result} = Unsqueeze({result}_flags, head_axes)"


def _caches(when, length, kind=""):
    names = (f"{when}__0__{kind}{x}" for x in ("key", "value"))
    return [f"float[batch_size, {HEADS}, {length}, {WIDTH}] {name}" for name in names]


def _names(declared):
    return [each.split()[-1] for each in declared]


def _decoder_layer(past, has_mask=False, cross=None):
    """It computes $logits, $keys and $values. `cross` names the encoder's keys and values."""
    kept = [f"Concat<axis = 2>({x}, $new_{n})" for x, n in zip(past, "kv", strict=False)]
    keys, values = kept or ["Identity($new_k)", "Identity($new_v)"]
    seen = f"$past = Shape({past[0]})  $seen = Gather($past, two)" if past else ""
    real = f"{_real_tokens('$real', 'attention_mask')}  $allowed = And($causal, $real)"
    crossing = _attention("$c", "$a", *cross, "c") if cross else "$c = Identity($a)"
    return f"""
        {seen or "$seen = Identity(zero)"}
        $sizes = Shape(input_ids)  $count = Gather($sizes, one)  $total = Add($seen, $count)
        $rows = Range($seen, $total, one)  $columns = Range(zero, $total, one)
        $upright = Unsqueeze($rows, at_one)  $causal = LessOrEqual($columns, $upright)
        {real if has_mask else "$allowed = Identity($causal)"}
        $words = Gather(table, input_ids)
        $where = Gather(places, {"position_ids" if has_mask else "$rows"})  $x = Add($words, $where)
        {_heads("$new_k", "$x", "w_k")}  {_heads("$new_v", "$x", "w_v")}
        $keys = {keys}  $values = {values}
        {_attention("$a", "$x", "$keys", "$values", "", "$allowed")}  {crossing}
        {_feed_forward("$y", "$c")}  $logits = MatMul($y, w_logits)
    """


def _returning(outputs, *results):
    return " ".join(f"{x} = Identity({y})" for x, y in zip(_names(outputs), results, strict=False))


_IDS, _POSITIONS = (f"int64[batch_size, sequence_length] {x}_ids" for x in ("input", "position"))
_MASK = "int64[batch_size, total_sequence_length] attention_mask"
_LOGITS = f"float[batch_size, sequence_length, {len(VOCABULARY)}] logits"
_PAST = _caches("past_key_values", "past_sequence_length")
_PRESENT = _caches("present", "total_sequence_length")


def causal_decoder(takes_cache=True, gives_cache=True, **weights):
    past, outputs = _PAST * takes_cache, [_LOGITS, *_PRESENT * gives_cache]
    body = _decoder_layer(_names(past), has_mask=True)
    body += _returning(outputs, "$logits", "$keys", "$values")
    return model_of([_IDS, _MASK, _POSITIONS, *past], outputs, body.replace("$", "d_"), **weights)


def language_model(cache=True):
    config = {"architectures": ["LlamaForCausalLM"]}
    return {"model.onnx": causal_decoder(cache, cache), "config.json": config, **TEXT_FILES}


def language_model_in_two():
    models = {
        "decoder_model.onnx": causal_decoder(takes_cache=False),
        "decoder_with_past_model.onnx": causal_decoder(),
    }
    return without(language_model(), "model.onnx") | models


def genai_model(name="model.onnx"):
    """It predicts only after its last token, and does not declare how wide its heads are."""
    past, present = (
        [x.replace(f"{WIDTH}]", "kv_cache_dim]") for x in y] for y in (_PAST, _PRESENT)
    )
    body = f"""
        x = Gather(table, input_ids)  q = MatMul(x, w_q)  k = MatMul(x, w_k)  v = MatMul(x, w_v)
        lengths = ReduceSum<keepdims = 0>(attention_mask, at_one)  lasts = Sub(lengths, one)
        sizes = Shape(attention_mask)  longest = Gather(sizes, one)
        ends = Cast<to = 6>(lasts)  length = Cast<to = 6>(longest)
        mixed, {", ".join(_names(present))} = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = {HEADS}, do_rotary = 1>
            (q, k, v, {", ".join(_names(past))}, ends, length, cosines, sines)
        o = MatMul(mixed, w_o)  a = Add(x, o)  {_feed_forward("y", "a")}
        picked = Gather<axis = 1>(y, last)  row = Unsqueeze(picked, at_one)
        logits = MatMul(row, w_logits)
    """
    outputs = [_LOGITS.replace("sequence_length", "1"), *present]
    config = {
        "model": {"decoder": {"filename": name, "head_size": WIDTH}},
        "search": {"past_present_share_buffer": True},
    }
    model = model_of([_IDS, _MASK, *past], outputs, body)
    return {name: model, "genai_config.json": config, **TEXT_FILES}


_STATES = f"float[batch_size, encoder_sequence_length, {DEPTH}]"
_ENCODED = f"{_STATES} encoder_hidden_states"
_OWN_PAST = _caches("past_key_values", "past_decoder_sequence_length", "decoder__")
_OWN_PRESENT = _caches("present", "decoder_length", "decoder__")
_CROSS_PAST = _caches("past_key_values", "encoder_sequence_length", "encoder__")
_CROSS_PRESENT = _caches("present", "encoder_sequence_length", "encoder__")
_RESULTS = ("$logits", "$keys", "$values", "$ck", "$cv")
_FIRST_CALL = (
    _heads("$ck", "encoder_hidden_states", "w_ck")
    + _heads("$cv", "encoder_hidden_states", "w_cv")
    + _decoder_layer([], cross=("$ck", "$cv"))
)
_LATER_CALL = _decoder_layer(_names(_OWN_PAST), cross=_names(_CROSS_PAST))


def _merged_decoder():
    """As in Optimum's, the branch for steps gives empty tensors for the encoder's cache."""

    def branch(name, body):
        graph = f"$graph () => ({', '.join(f'float[?, ?, ?, ?] {x}' for x in _RESULTS)}) {{{body}}}"
        return graph.replace("?, ", "", 1).replace("$", name)

    dummy = f"Constant<value = float[0, {HEADS}, 1, {WIDTH}] {{}}>()"
    outputs = [_LOGITS, *_OWN_PRESENT, *_CROSS_PRESENT]
    body = f"""{", ".join(_names(outputs))} = If<
        then_branch = {branch("later_", f"{_LATER_CALL}  $ck = {dummy}  $cv = {dummy}")},
        else_branch = {branch("first_", _FIRST_CALL)}>(use_cache_branch)
    """
    inputs = [_IDS, _ENCODED, *_OWN_PAST, *_CROSS_PAST, "bool[1] use_cache_branch"]
    return model_of(inputs, outputs, body)


def _plain_decoder(inputs, outputs, body):
    body = (body + _returning(outputs, *_RESULTS)).replace("$", "d_")
    return model_of([_IDS, *inputs], outputs, body)


def speech_recognizer(kind="merged"):
    """As Whisper. `merged` has the `unmerged` decoders too, and `cacheless` only one."""
    encoder = f"""
        frames = Transpose<perm = [0, 2, 1]>(input_features)  x = MatMul(frames, w_bands)
        {_feed_forward("last_hidden_state", "x")}
    """
    features = f"float[batch_size, {BANDS}, {FRAMES}] input_features"
    present = [*_OWN_PRESENT, *_CROSS_PRESENT] * (kind != "cacheless")
    files = {
        "encoder_model.onnx": model_of([features], [f"{_STATES} last_hidden_state"], encoder),
        "decoder_model.onnx": _plain_decoder([_ENCODED], [_LOGITS, *present], _FIRST_CALL),
        "config.json": {"max_target_positions": LONGEST_TEXT},
        "generation_config.json": WHISPER_RULES,
        "tokenizer.json": TOKENIZER,
    }
    if present:
        ends = ([*_OWN_PAST, *_CROSS_PAST], [_LOGITS, *_OWN_PRESENT])
        files["decoder_with_past_model.onnx"] = _plain_decoder(*ends, _LATER_CALL)
    return files | ({"decoder_model_merged.onnx": _merged_decoder()} if kind == "merged" else {})


def spectra(count, seed=0):
    return {"spectra.npz": {"input_features": normal(count, BANDS, FRAMES, seed=seed)}}


_PADDING_MASK = "int64[batch_size, sequence_length] attention_mask"
_ENCODER_LAYER = f"""
    x = Gather(table, input_ids)  {_real_tokens("real", "attention_mask")}
    {_heads("k", "x", "w_k")}  {_heads("v", "x", "w_v")}
    {_attention("a", "x", "k", "v", "", "real")}  {_feed_forward("y", "a")}
"""


def embedder():
    output = f"float[batch_size, sequence_length, {DEPTH}] last_hidden_state"
    model = model_of([_IDS, _PADDING_MASK], [output], _ENCODER_LAYER + _returning([output], "y"))
    return {"model.onnx": model, "config.json": {"architectures": ["BertModel"]}, **TEXT_FILES}


def reranker():
    body = f"{_ENCODER_LAYER}  first = Gather<axis = 1>(y, zero)  logits = MatMul(first, w_score)"
    model = model_of([_IDS, _PADDING_MASK], ["float[batch_size, 1] logits"], body)
    return {"model.onnx": model, **TEXT_FILES}


def ranked_passages(queries, each, seed=0):
    asked, passages = sentences(queries, seed, 2, 3), sentences(queries * each, seed + 1, 3, 20)
    return [{"query": asked[n // each], "passage": text} for n, text in enumerate(passages)]


def stream_model(names=("state", "stateN"), memory=0.9):
    """Its state is a leaky sum, which keeps this share of itself in each step."""
    old, new = (f"float[batch, {DEPTH}] {name}" for name in names)
    body = f"""
        x = MatMul(frame, w_bands)  kept = Mul({names[0]}, memory)  {names[1]} = Add(kept, x)
        speech = MatMul({names[1]}, w_score)
    """
    inputs, outputs = [f"float[batch, {BANDS}] frame", old], ["float[batch, 1] speech", new]
    return {"model.onnx": model_of(inputs, outputs, body, memory=memory)}


def vocoder(gain=0.05):
    """It makes 128 samples of each frame, and adds noise of its own."""
    body = """
        noise = RandomNormalLike(mel)  quiet = Mul(noise, half)  noisy = Add(mel, quiet)
        wide = Conv(noisy, w_in)  inner = Relu(wide)
        wave = ConvTranspose<strides = [128]>(inner, w_out)  output = Tanh(wave)
    """
    weights = {"w_in": normal(DEPTH, BANDS, 1, scale=0.3), "w_out": gain * normal(DEPTH, 1, 128)}
    model = model_of([f"float[1, {BANDS}, T] mel"], ["float[1, 1, S] output"], body, **weights)
    return {"model.onnx": model, "model.onnx.json": {"audio": {"sample_rate": 16_000}}}


LETTERS = ["<pad>", "|", "A", "C", "T", "H", "E", "S"]


def ctc_model():
    """Its logits are its input, which a test can so spell."""
    frames = f"float[batch_size, T, {len(LETTERS)}]"
    body = "logits = MatMul(input_values, same)"
    ends = ([f"{frames} input_values"], [f"{frames} logits"])
    return {
        "model.onnx": model_of(*ends, body, same=np.eye(len(LETTERS))),
        "config.json": {"architectures": ["Wav2Vec2ForCTC"], "pad_token_id": 0},
        "vocab.json": {letter: number for number, letter in enumerate(LETTERS)},
    }
