"""Taking an artifact apart and putting it together with valid checksums, with none of the product's code."""

import hashlib
import io
import json
import zipfile

import numpy as np


def members_of(artifact):
    with zipfile.ZipFile(io.BytesIO(artifact)) as archive:
        return {
            name: json.loads(archive.read(name)) if name.endswith(".json") else np.load(io.BytesIO(archive.read(name)))
            for name in archive.namelist()
        }


def _encoded(member):
    if isinstance(member, np.ndarray):
        np.save(buffer := io.BytesIO(), member, allow_pickle=True)
        return buffer.getvalue()
    return member if isinstance(member, bytes) else json.dumps(member).encode()


def sealed(members, compression=zipfile.ZIP_STORED):
    """Each member is a document, an array or bytes."""
    files = {name: _encoded(member) for name, member in members.items() if name != "manifest.json"}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    files["manifest.json"] = _encoded(members.get("manifest.json", {}) | {"checksums": checksums})
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def changed(artifact, member, *path, to):
    """With one member, or one place in it, replaced. `to` may be a function of what was there."""
    holder = members = members_of(artifact)
    *steps, last = member, *path
    for step in steps:
        holder = holder[step]
    holder[last] = to(holder[last]) if callable(to) else to
    return sealed(members)
