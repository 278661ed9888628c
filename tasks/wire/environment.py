"""What a seat takes from the environment besides its key: its address, secret headers and the way there."""

import os
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from equipoise.errors import InputError
from equipoise.io.network import proxy_for, trusted_certificates
from equipoise.spec.addresses import http_address
from equipoise.spec.seats import Seat
from equipoise.spec.vendors import foreign_sign, vendor_of_key, vendor_of_model

_CALL_PATH = re.compile(
    r"(/chat/completions|/completions|/responses|/messages(/batches)?|/batches|/embeddings|/api/(chat|generate)"
    r"|/models/[^/]+:\w+)$",
    re.IGNORECASE,
)


def host_of(seat: Seat) -> str:
    """Return the host, with its port if it has one, that receives a seat's calls and key."""
    if seat.wire.local or seat.function or seat.path:
        return "this machine"
    try:
        address = http_address(os.environ.get(seat.base_url_env, "").strip()) if seat.base_url_env else None
    except ValueError:
        return f"the address in {seat.base_url_env}"
    return urlsplit(address or seat.wire.base_url(seat)).netloc


def address_faults(seat: Seat) -> Iterator[str]:
    """Yield why the seat's calls would go to an address that the study cannot have meant."""
    address = seat.base_url or os.environ.get(seat.base_url_env or "", "").strip().rstrip("/")
    if call_path := _CALL_PATH.search(address):
        place = seat.base_url_env or '"base_url"'
        yield f'{place} ends in "{call_path[0]}", but Equipoise adds the path of each call itself. Take that part out.'
    vendor = seat.wire.vendor
    if seat.base_url or seat.base_url_env or vendor is None:
        return
    keys = [key for key in (seat.api_key_secret or seat.api_key_env, *seat.headers_env.values()) if key]
    sign = foreign_sign(vendor, seat.model, keys)
    if seat.server not in (None, "openai"):
        sign = f'its server is "{seat.server}"'
    is_named = "api" in seat.model_fields_set or seat.server
    if not (sign or is_named or vendor in (vendor_of_model(seat.model), *map(vendor_of_key, keys))):
        sign = "neither its model nor its key says so"
    if sign:
        yield (
            f"with no address, its calls and key would go to {vendor.name} at {host_of(seat)}, but {sign}. "
            'Set "base_url" to where they should go, or "api" to "anthropic" or "openrouter" for those vendors.'
        )


def environment_faults(seat: Seat) -> Iterator[str]:
    """Yield what is wrong with the seat's address and with its variables."""
    yield from address_faults(seat)
    yield from _variable_faults(seat)


def _variable_faults(seat: Seat) -> Iterator[str]:
    """Yield each variable that is unset or malformed. No message repeats a value, which may be a secret."""
    for header, variable in seat.headers_env.items():
        value = os.environ.get(variable, "").strip()
        if not value:
            yield f'{variable} is not set. Set it to the value of the header "{header}".'
        elif not (value.isascii() and value.isprintable()):
            yield f'{variable} is not one line of ASCII text. Set it to the value of the header "{header}".'
    if variable := seat.base_url_env or "":
        value = os.environ.get(variable, "").strip()
        if not value:
            yield f"{variable} is not set. Set it to the seat's address."
            return
        try:
            http_address(value)
        except ValueError:
            yield f'{variable} is not an address such as "https://example.com/v1", with no query or password. Fix it.'


def network_faults(seat: Seat) -> Iterator[str]:
    """Yield what is wrong with the way to the seat: the proxy or the trusted certificates."""
    address = seat.wire.base_url(seat)
    try:
        proxy_for(address)
        if address.startswith("https:"):
            trusted_certificates()
    except InputError as error:
        yield from error.problems


def secret_headers(seat: Seat) -> dict[str, str]:
    """Return the headers whose values the seat takes from the environment."""
    if faults := list(_variable_faults(seat)):
        raise InputError(*faults)
    return {header: os.environ[variable].strip() for header, variable in seat.headers_env.items()}
