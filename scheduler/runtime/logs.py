"""One JSON object to a line. Only what is passed in `fields` is logged, never a request or a whole object."""

import json
import logging

from scheduler.model.text import timestamp


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": timestamp(record.created), "level": record.levelname.lower(), "message": record.getMessage()}
        line |= getattr(record, "fields", {})
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def _is_fault(record: logging.LogRecord) -> bool:
    """If a call times out just as its TLS handshake ends, uvloop trips over the socket that it has itself closed."""
    closed = record.exc_info and str(record.exc_info[1]).endswith("the handler is closed")
    return not (closed and record.getMessage().startswith("Fatal error on SSL protocol"))


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("berth").setLevel(logging.INFO)
    logging.getLogger("asyncio").addFilter(_is_fault)
