"""Providers' wire formats: the bytes of a request, and what a reply says and costs."""

from equipoise.tasks.wire import chat, messages, responses
from equipoise.tasks.wire.format import FORMATS

__all__ = ["FORMATS", "chat", "messages", "responses"]
