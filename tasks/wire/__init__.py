"""Providers' wire formats: the bytes of a request, and what a reply says and costs."""

from equipoise.tasks.wire import application, chat, messages, responses
from equipoise.tasks.wire.format import FORMATS

__all__ = ["FORMATS", "application", "chat", "messages", "responses"]
