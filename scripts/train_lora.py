"""Prepares pairs from a folder of books, and trains a small LoRA on them for the `lora_gate` adapter.

    python scripts/train_lora.py prepare BOOKS OUT
    python scripts/train_lora.py train OUT

`prepare` needs only Python. `train` needs torch, transformers and peft, which Equipoise does not install.
"""

import argparse
import hashlib
import json
import random
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

# The study must ask in the same words. These are the template's.
SYSTEM = "You write prose fiction in the author's voice. Reply with the passage alone."
USER = "Write a passage of 90 to 140 words on this beat: {beat}"
BAND = (90, 140)
BEAT_WORDS = 6
WORD = re.compile(r"[^\W\d_]+")
MID_SENTENCE = re.compile(r"(?:[a-z,;]|\b(?:Mrs?|Dr|St|M)\.)\s+(?=([^\W\d_]+))")
NOT_NAMES = """Mrs Miss Sir Madam Madame Mademoiselle Monsieur Lady Lord God Christ Christian Christmas Bible
Providence English England French France German Monday Tuesday Wednesday Thursday Friday Saturday Sunday
January February March April May June July August September October November December"""


def read_book(path: Path) -> str:
    """Return the book without Project Gutenberg's wrapper, a paragraph to a line."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        sys.exit(f"{path}: this is not UTF-8. Save it in that encoding.")
    text = re.split(r"\*\*\* ?END OF", re.split(r"\*\*\* ?START OF[^\n]*", text)[-1])[0]
    paragraphs = (" ".join(paragraph.replace("_", "").split()) for paragraph in re.split(r"\n\s*\n", text))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def find_names(text: str, counts: Counter[str], least: int) -> list[str]:
    """Return the words that take a capital in mid-sentence, and are seldom written without one."""
    inside, kept = Counter(MID_SENTENCE.findall(text)), NOT_NAMES.split()
    return sorted(
        word
        for word, count in inside.items()
        if count >= least and len(word) > 2 and word.istitle() and word not in kept
        if counts[word.lower()] * 5 <= counts[word]
    )


def invent_names(names: list[str], counts: Counter[str], rng: random.Random) -> dict[str, str]:
    heads = "Al Bar Cal Dor El Fen Gar Hal Il Jar Kel Lor Mar Nor Or Pen Ros Sel Tar Ul Ver Wel Yar"
    tails = "by den ford ham ley low mer nay ric sham ton vane well wick win worth"
    made = ("".join(parts) for parts in product(heads.split(), ["", *"aeio", "an", "er", "in"], tails.split()))
    free = [name for name in made if not counts[name] and not counts[name.lower()]]
    if len(names) > len(free):
        sys.exit(f"The books have {len(names):,} names, and only {len(free):,} can be made. Raise --name-count.")
    return dict(zip(names, rng.sample(free, len(names)), strict=True))


def rename(text: str, names: dict[str, str]) -> str:
    forms = {f"{old}s": f"{new}s" for old, new in names.items()} | names
    forms |= {old.upper(): new.upper() for old, new in names.items()}
    return WORD.sub(lambda match: forms.get(match[0], match[0]), text)


def passages(text: str) -> Iterator[str]:
    """Yield the runs of whole sentences that fall within the band."""
    start = 0
    for end in re.finditer(r"(?<!\bMr)(?<!\bMrs)(?<!\b[DS][rt])(?<!\bM)[.!?][\"'”’]*\s+(?=[\"'“‘]?[A-Z])|\Z", text):
        passage = text[start : end.end()].strip()
        if (length := len(passage.split())) >= BAND[0] + 10:
            start = end.end()
            if length <= BAND[1]:
                yield passage


def beat_of(passage: str, counts: Counter[str]) -> str:
    """Return a brief made without a model: the passage's rarest words that are not oddities, in their order."""
    words = list(dict.fromkeys(word for word in WORD.findall(passage) if len(word) > 3 and word.islower()))
    chosen = sorted(words, key=lambda word: (counts[word] < 10, counts[word]))[:BEAT_WORDS]
    return ", ".join(word for word in words if word in chosen)


def commit() -> str | None:
    """Return the commit of this script, marked where the script has changed since."""

    def git(*words: str) -> str:
        return subprocess.check_output(
            ["git", *words], cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL
        ).strip()

    try:
        return git("rev-parse", "HEAD") + ("-dirty" if git("status", "--porcelain", Path(__file__).name) else "")
    except (OSError, subprocess.CalledProcessError):
        return None


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def record_provenance(out: Path, label: str, pairs: list[dict[str, str]], **more: Any) -> None:
    files = [out / "pairs.jsonl", *sorted(out.glob("corpus/*.txt")), *out.glob("trainer_state.json")]
    record = {
        "label": label,
        "commit": commit(),
        "counts": dict(Counter(pair["split"] for pair in pairs)),
        "sha256": {path.relative_to(out).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files},
    }
    write(out / "provenance.json", json.dumps(record | more, indent=2) + "\n")


def prepare(args: argparse.Namespace) -> None:
    books = {path.stem: read_book(path) for path in sorted(args.books.glob(args.pattern)) if path.is_file()}
    if not books:
        sys.exit(f"{args.books}: no file matches {args.pattern}. Give a folder of books as plain text.")
    if (args.out / "corpus").exists():
        sys.exit(f"{args.out}: it already holds a corpus. Give a new folder.")
    whole = "\n".join(books.values())
    counts, rng = Counter(WORD.findall(whole)), random.Random(args.seed)
    names = find_names(whole, counts, args.name_count)
    pairs = []
    for copy in range(1, args.copies + 1):
        invented = invent_names(names, counts, rng)
        for work, text in books.items():
            write(args.out / "source" / f"{work}.txt", text)
            renamed = rename(text, invented)
            write(args.out / "corpus" / f"{work}.{copy}.txt", renamed)
            book_passages = list(passages(renamed))
            # The end of each book is held out, in every copy, so that no copy trains on it.
            trained = int(len(book_passages) * (1 - args.held_out))
            for at, passage in enumerate(book_passages if copy == 1 else book_passages[:trained]):
                place = {
                    "id": f"{work}.{copy}.{at + 1}",
                    "work": work,
                    "split": "train" if at < trained else "held_out",
                }
                pairs.append(place | {"beat": beat_of(passage, counts), "response": passage})
    if len({pair["split"] for pair in pairs}) < 2:
        sys.exit(f"{args.books}: the books give {len(pairs)} passages, too few to hold some out. Add text.")
    write(args.out / "names.txt", "".join(f"{name}\n" for name in names))
    write(args.out / "pairs.jsonl", "".join(json.dumps(pair, ensure_ascii=False) + "\n" for pair in pairs))
    record_provenance(args.out, args.label or args.out.resolve().name, pairs)
    print(f"{len(books)} books, {len(names)} names removed, {len(pairs):,} pairs in {args.out}")


def train(args: argparse.Namespace) -> None:
    if not (args.out / "provenance.json").exists():
        sys.exit(f"{args.out}: there are no pairs here. Run `prepare` first.")
    try:
        import peft
        import torch
        import transformers
    except ImportError as error:
        sys.exit(f"Training needs {error.name}. Install it with: pip install torch transformers peft")

    pairs = [json.loads(line) for line in (args.out / "pairs.jsonl").read_bytes().splitlines()]
    transformers.set_seed(args.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)

    def examples(split: str, most: int) -> list[dict[str, list[int]]]:
        chosen, made = [pair for pair in pairs if pair["split"] == split], []
        for pair in random.Random(args.seed).sample(chosen, min(most, len(chosen))):
            turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": USER.format(**pair)}]
            asked = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
            prompt, reply = tokenizer(
                [asked, pair["response"] + tokenizer.eos_token], add_special_tokens=False
            ).input_ids
            made.append({"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply})
        return made

    base = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=args.rank, lora_alpha=2 * args.rank, target_modules="all-linear")
    trainer = transformers.Trainer(
        peft.get_peft_model(base, lora),
        transformers.TrainingArguments(
            str(args.out / "checkpoints"),
            max_steps=args.steps,
            learning_rate=args.learning_rate,
            per_device_train_batch_size=args.batch,
            per_device_eval_batch_size=args.batch,
            eval_strategy="steps",
            eval_steps=args.eval_every,
            logging_steps=args.eval_every,
            save_steps=args.save_every,
            save_only_model=True,
            prediction_loss_only=True,
            dataloader_pin_memory=False,
            report_to="none",
            seed=args.seed,
        ),
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer),
        train_dataset=examples("train", args.steps * args.batch),
        eval_dataset=examples("held_out", args.eval_pairs),
    )
    trainer.train()
    trainer.state.save_to_json(str(args.out / "trainer_state.json"))
    label = json.loads((args.out / "provenance.json").read_bytes())["label"]
    settings = {name: value for name, value in vars(args).items() if name not in ("out", "command")}
    record_provenance(args.out, label, pairs, training=settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    first = commands.add_parser("prepare", help="write renamed copies, pairs and a provenance record")
    first.set_defaults(command=prepare)
    first.add_argument("books", type=Path)
    first.add_argument("--pattern", default="*.txt", help="which files are books")
    first.add_argument("--copies", type=int, default=1, help="renamed copies of each book")
    first.add_argument("--name-count", type=int, default=3, help="mid-sentence uses that make a word a name")
    first.add_argument("--held-out", type=float, default=0.1, help="the share of each book kept from training")
    first.add_argument("--label", help="the run's name; by default the folder's")
    second = commands.add_parser("train", help="write checkpoints and trainer_state.json")
    second.set_defaults(command=train)
    second.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    second.add_argument("--learning-rate", type=float, default=5e-4)
    numbers = {"steps": 400, "batch": 4, "rank": 8, "eval-every": 20, "eval-pairs": 32, "save-every": 100}
    for name, default in numbers.items():
        second.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    for command in (first, second):
        command.add_argument("out", type=Path)
        command.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.command(args)


if __name__ == "__main__":
    main()
