"""The PyTorch and ONNX Runtime peers, each at its best settings. `compare.py` runs them.

Every command ends by printing its figures as one line of JSON.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

PREDICT_BATCH = 64


def peak_gb():
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def train(job, compile):
    """The Trainer with bf16, length grouping, fused Adam, and no clipping, saving or logging."""
    import torch
    import transformers
    from transformers.trainer_pt_utils import get_length_grouped_indices

    job = json.loads(Path(job).read_text())
    batch_size, config = job["batch_size"], transformers.AutoConfig.for_model(**job["config"])
    rows = [{"input_ids": ids, "labels": place % 2} for place, ids in enumerate(job["ids"])]
    torch.manual_seed(0)
    lengths = [len(ids) for ids in job["ids"]]
    order = get_length_grouped_indices(lengths, batch_size, mega_batch_mult=50)
    # Untimed: the longest batch, which takes its memory, and others, which compile their shapes.
    warm_up = order[:batch_size] + order[-batch_size:] + order[batch_size : 2 * batch_size]
    if compile:
        warm_up += order
    on_gpu = torch.cuda.is_available()

    def collate(batch):
        ids = [torch.tensor(row["input_ids"]) for row in batch]
        padded = torch.nn.utils.rnn.pad_sequence(ids, True, config.pad_token_id)
        mask = torch.nn.utils.rnn.pad_sequence([torch.ones_like(row) for row in ids], True)
        labels = torch.tensor([row["labels"] for row in batch])
        return {"input_ids": padded, "attention_mask": mask, "labels": labels}

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step in (len(warm_up) // batch_size, state.max_steps):
                if on_gpu:
                    torch.cuda.synchronize()
                times.append(time.perf_counter())

    class OrderedTrainer(transformers.Trainer):
        def _get_train_sampler(self, *_):
            return warm_up + order

    times = []
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=batch_size,
            max_steps=(len(warm_up) + len(order)) // batch_size,
            learning_rate=1e-5,
            optim="adamw_torch_fused",
            max_grad_norm=0.0,
            bf16=True,
            use_cpu=not on_gpu,
            dataloader_pin_memory=on_gpu,
            torch_compile=compile,
            logging_nan_inf_filter=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        OrderedTrainer(model, arguments, collate, rows, callbacks=[Clock()]).train()
    return {"examples_per_second": len(order) / (times[-1] - times[0])}


def prefixed_texts(path):
    rows = map(json.loads, Path(path).read_text().splitlines())
    return [f"year: {row['year']} text: {row['text']}" for row in rows]


def predict(model, input, output, engine):
    """File to file, on length-sorted batches. `engine` is `torch` (bf16) or an .onnx file."""
    import numpy as np
    import tokenizers

    config = json.loads((Path(model) / "config.json").read_text())
    settings = json.loads((Path(model) / "tokenizer_config.json").read_text())
    tokenizer = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(settings["model_max_length"])
    forward = torch_forward(model) if engine == "torch" else onnx_forward(engine)
    started = time.perf_counter()
    ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(prefixed_texts(input))]
    order = np.argsort([-len(row) for row in ids])
    logits = np.empty((len(ids), len(config["id2label"])), np.float32)
    for batch in np.split(order, range(PREDICT_BATCH, len(ids), PREDICT_BATCH)):
        lengths = np.array([len(ids[index]) for index in batch])
        mask = np.arange(lengths[0]) < lengths[:, None]
        padded = np.full(mask.shape, config["pad_token_id"])
        padded[mask] = np.concatenate([ids[index] for index in batch])
        logits[batch] = forward(padded, mask.astype(np.int64))
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    with open(output, "w") as file:
        for shares in powers / powers.sum(-1, keepdims=True):
            label = config["id2label"][str(shares.argmax())]
            file.write(json.dumps({"label": label, "probabilities": shares.tolist()}) + "\n")
    return {"examples_per_second": len(ids) / (time.perf_counter() - started)}


def torch_forward(folder):
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = transformers.AutoModelForSequenceClassification
    model = loader.from_pretrained(folder, dtype=torch.bfloat16).to(device).eval()

    @torch.inference_mode()
    def forward(ids, mask):
        ids, mask = (torch.from_numpy(array).to(device) for array in (ids, mask))
        return model(ids, attention_mask=mask).logits.float().cpu().numpy()

    return forward


def onnx_forward(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return lambda ids, mask: session.run(None, {"input_ids": ids, "attention_mask": mask})[0]


def make_onnx(model, output):
    """Writes fp32.onnx with ONNX Runtime's transformer fusions, and int8.onnx from it."""
    import onnx
    import torch
    import transformers
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    loader = transformers.AutoModelForSequenceClassification
    module = loader.from_pretrained(model, attn_implementation="eager").eval()
    names = ["input_ids", "attention_mask"]
    example = torch.full((2, 8), 5), torch.tensor([[1] * 8, [1] * 5 + [0] * 3])
    axes = {name: {0: "batch", 1: "length"} for name in names}
    plain, fp32 = f"{output}/plain.onnx", f"{output}/fp32.onnx"
    torch.onnx.export(module, example, plain, input_names=names, dynamic_axes=axes, dynamo=False)
    heads, width = module.config.num_attention_heads, module.config.hidden_size
    fused = optimize_model(plain, "bert", heads, width, opt_level=0)
    fused.save_model_to_file(fp32)
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(fp32, f"{output}/int8.onnx", per_channel=True, extra_options=options)
    return {name: count for name, count in fused.get_fused_operator_statistics().items() if count}


def pipeline(model, input):
    import transformers

    return {"rows": len(transformers.pipeline("text-classification", model)(prefixed_texts(input)))}


if __name__ == "__main__":
    commands = {command.__name__: command for command in (train, predict, make_onnx, pipeline)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("arguments", type=json.loads, help="its arguments, as a JSON object")
    given = parser.parse_args()
    print(json.dumps(commands[given.command](**given.arguments) | {"peak_gb": peak_gb()}))
