"""Providers' wire formats: the bytes of a request, and what a reply says and costs."""

from equipoise.tasks.wire import application, chat, messages, responses
from equipoise.tasks.wire.format import FORMATS

PROXIED = (chat.Chat(), responses.Responses(), messages.Messages())
"""The APIs that the proxy serves."""

__all__ = ["FORMATS", "PROXIED", "application", "chat", "messages", "responses"]
