"""A call as a command for a POSIX shell."""

import json
import shlex

from betahat.console.asking import Ask

KEY_VARIABLE = "BETAHAT_API_KEY"


def curl_command(ask: Ask, origin: str, keyed: bool, file: str | None = None, output: str | None = None) -> str:
    """`file` names what is sent, and `output` where the answer is saved. The key is left to a variable."""
    has_body = ask.json is not None or file is not None
    method = "" if ask.route.method == ("POST" if has_body else "GET") else f"-X {ask.route.method} "
    lines = [f"curl {method}{shlex.quote(origin + ask.target)}"]
    if keyed:
        lines.append(f'-H "Authorization: Bearer ${KEY_VARIABLE}"')
    lines += [f"-H {shlex.quote(f'{name}: {value}')}" for name, value in ask.headers.items()]
    if ask.json is not None:
        lines.append(f"-d {shlex.quote(_plain_json(ask.json))}")
    if file is not None:
        lines.append(f"--data-binary {shlex.quote('@' + _local_file(file))}")
    if output is not None:
        lines.append(f"-o {shlex.quote(_local_file(output))}")
    return " \\\n  ".join(lines)


def _plain_json(document: object) -> str:
    """A terminal would act on a control character, and a reader would not see it. So those are escaped."""
    text = json.dumps(document, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(document)


def _local_file(name: str) -> str:
    """One in the working directory, whatever the name says. To curl, a lone dash is the terminal."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name.rpartition("/")[2])
    return f"./{name}" if name.startswith("-") else name
