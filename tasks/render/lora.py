"""How an arm selects its LoRA adapter."""

from typing import Any

from equipoise.errors import InputError, suggest
from equipoise.io.study_file import STUDY_FILE
from equipoise.spec.seats import Seat


def lora_field(name: str, seat: Seat) -> str:
    """Return the one field of the request in which arms with different adapters differ."""
    field = seat.wire.server(seat).lora_field
    if field is None:
        raise InputError(f'{STUDY_FILE}: seats.{name}.loras: set server = "vllm" or "llama.cpp", or use api = "local".')
    return field


def select_lora(name: str, seat: Seat, lora: str | None) -> dict[str, Any]:
    """Return the request's fields that apply one of the seat's adapters, or with None, the base model alone."""
    place = f"{STUDY_FILE}: seats.{name}.loras"
    if lora is not None and lora not in seat.loras:
        raise InputError(f'{place}: an arm names "{lora}", which is not here. {suggest(lora, seat.loras)}')
    if not seat.loras:
        return {}
    if len({seat.model, *seat.loras}) <= len(seat.loras):
        raise InputError(f"{place}: a name stands twice, or is the seat's model. List each adapter once.")
    if lora_field(name, seat) == "model":
        return {"model": lora or seat.model}
    # Each request sets every scale and skips the cache: a prompt cached under one adapter would give a hybrid under the
    # next.
    scales = [{"id": at, "scale": float(listed == lora)} for at, listed in enumerate(seat.loras)]
    return {"lora": scales, "cache_prompt": False}
