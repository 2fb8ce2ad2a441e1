"""Tests that a container's words are no markup in a webhook's `text`."""

import pytest

from readyup.supervisor.daemon.chat_text import escape_for_chat


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("KeyError: 'API_KEY'", "KeyError: 'API_KEY'"),
        ("<!channel> & <#C1", "`&lt;!channel&gt; &amp; &lt;#C1`"),
        ("<!channel> down", "&lt;!channel&gt; down"),
        ("@everyone <@U1>", "@\u200beveryone &lt;@\u200bU1&gt;"),
        ("[pay](https://example.test)", "`[pay]\u200b(https://example.test)`"),
        ("`a` *b*\n# c", "`'a' *b* # c`"),
    ],
)
def test_mentions_links_and_emphasis_are_escaped(words, shown):
    assert escape_for_chat(words) == shown
