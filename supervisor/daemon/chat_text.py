"""Escapes a container's words for the chat services that show a webhook's `text`."""

from __future__ import annotations

import html
import re

_ZERO_WIDTH_SPACE = "\u200b"
# Emphasis, code, spoilers, links, images, channels, emoji and Markdown's own escape character.
_MARKUP = re.compile(r"[*~`|\[#\\$]|\b_|_\b|://|www\.|:[\w+-]+:")


def escape_for_chat(text: str) -> str:
    """Return one line that Slack, Discord and Mattermost show as it is, and that notifies nobody.

    They have no escape character in common, but all leave the inside of a code span alone.
    """
    # Slack's mentions and links, and Discord's mentions of users, are in angle brackets.
    text = html.escape(" ".join(text.split()), quote=False)
    text = text.replace("@", f"@{_ZERO_WIDTH_SPACE}").replace("](", f"]{_ZERO_WIDTH_SPACE}(")
    if not _MARKUP.search(text):
        return text
    return "`" + text.replace("`", "'") + "`"
