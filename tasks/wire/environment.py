"""What a seat takes from the environment besides its key: its address, secret headers and the way there."""

import os
from collections.abc import Iterator

from equipoise.addresses import http_address
from equipoise.errors import InputError
from equipoise.network import proxy_for, trusted_certificates
from equipoise.spec import Seat


def environment_faults(seat: Seat) -> Iterator[str]:
    """No message repeats a value, which may be a secret."""
    for header, variable in seat.headers_env.items():
        if not (value := os.environ.get(variable, "").strip()):
            yield f'{variable} is not set. Set it to the value of the header "{header}".'
        elif not (value.isascii() and value.isprintable()):
            yield f'{variable} is not one line of ASCII text. Set it to the value of the header "{header}".'
    if variable := seat.base_url_env or "":
        if not (value := os.environ.get(variable, "").strip()):
            yield f"{variable} is not set. Set it to the seat's address."
            return
        try:
            http_address(value)
        except ValueError:
            yield f'{variable} is not an address such as "https://example.com/v1", with no query or password. Mend it.'


def network_faults(seat: Seat) -> Iterator[str]:
    address = seat.wire.base_url(seat)
    try:
        proxy_for(address)
        if address.startswith("https:"):
            trusted_certificates()
    except InputError as error:
        yield from error.problems


def secret_headers(seat: Seat) -> dict[str, str]:
    if faults := list(environment_faults(seat)):
        raise InputError(*faults)
    return {header: os.environ[variable].strip() for header, variable in seat.headers_env.items()}
