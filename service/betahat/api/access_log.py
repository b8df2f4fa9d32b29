"""Keeping API keys out of the access log, even when a caller puts one in the URL by mistake."""

import logging
import re

_KEY = re.compile(r"(bh_[0-9a-f]{8}_)[0-9a-f]+")


def hide_keys(record: logging.LogRecord) -> bool:
    """A logging filter. The key's id stays, so that it can be revoked."""
    if isinstance(record.args, tuple):
        record.args = tuple(_KEY.sub(r"\1...", part) if isinstance(part, str) else part for part in record.args)
    return True
