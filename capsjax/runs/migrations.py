"""Bringing a stored description to today's format, one format at a time.

Every value here is written out, and never follows a default. So a default may change, and an old
run stays what it was. A new key, or a new field of a built-in model, needs a new format.
"""

import hashlib
import json
from typing import Any

from capsjax.errors import InputError
from capsjax.names import plain

FORMAT_VERSION = 10

Stored = dict[str, Any]  # By dotted keys.

# What the digests of formats 2 to 5 leave out. Later ones list that themselves.
_MAY_CHANGE_UNTIL_5 = (
    *("checkpoint_every_steps", "log_every_steps", "dtype", "routing_form", "remat", "memory_gib"),
    *("data.source", "data.images", "data.masks", "data.label", "data.foreground", "data.classes"),
    *(
        "data.void",
        "data.within",
        "data.modality",
        "data.axes",
        "data.label_separator",
        "data.stream",
    ),
)


def in_todays_format(stored: Stored) -> Stored:
    """Checked against its digest, and without that and its version."""
    version, digest = stored["format_version"], stored.pop("digest", None)
    if version > FORMAT_VERSION:
        raise InputError(
            f"It has format {version}, and this capsjax reads up to {FORMAT_VERSION}. "
            "Upgrade capsjax."
        )
    has_a_digest = version > 1 or digest is not None
    if has_a_digest and not (digest == digest_of(stored) and _keeps_order(stored)):
        raise InputError(
            "It was edited or damaged after it was written, and may not describe its weights. Put "
            "it back as it was. For other settings, start a new run."
        )
    # Until format 6, keys were added without a new number, so any step may have some to give.
    for migrate in _MIGRATIONS[0 if version < 6 else version - 1 :]:
        stored = migrate(stored)
    return {key: x for key, x in stored.items() if key not in ("format_version", "may_change")}


def digest_of(stored: Stored) -> str:
    free = {*stored.get("may_change", _MAY_CHANGE_UNTIL_5), "class_names"}
    fixed = {key: x for key, x in stored.items() if key not in free}
    return hashlib.sha256(json.dumps(fixed, sort_keys=True).encode()).hexdigest()


def _keeps_order(stored: Stored) -> bool:
    """A user may rename classes, but not give one the name of another."""
    names, written = stored["class_names"], stored["class_order"]
    known = set(map(plain, written))
    renamed = [new for new, old in zip(names, written, strict=False) if plain(new) != plain(old)]
    return len(set(names)) == len(names) == len(written) and known.isdisjoint(map(plain, renamed))


def _from_1(stored: Stored) -> Stored:
    return {"routing_form": "auto", "optimizer.clip_norm": 0.0, "decoding": "exact"} | stored


def _from_2(stored: Stored) -> Stored:
    added = {
        **dict.fromkeys(("data.images", "data.masks", "data.label", "data.foreground"), ""),
        **dict.fromkeys(("augment.crop", "augment.rotation", "augment.cutout"), 0.0),
        **dict.fromkeys(("augment.brightness", "augment.contrast", "augment.mixup"), 0.0),
        "data.label_separator": "",
        "data.find_copies": True,
        "data.folds": 0,
        "data.fold": 0,
        "optimizer.averaging": 0.0,
        "optimizer.body_rate_factor": 0.01,
        "patience": 0,
    }
    if stored["model.name"] in ("rescaps", "deepcaps"):
        added["model.decoder_side"] = 0
    return added | stored


def _from_3(stored: Stored) -> Stored:
    added = {
        **dict.fromkeys(("data.classes", "data.void", "data.within", "data.modality"), ""),
        "data.axes": None,
        "data.patch": (),
        "data.spacing": (),
        "loss.dice_weight": 0.0,
    }
    of_scans = ("spacing", "modalities", "contrasts", "lows", "highs")
    return added | {f"preprocessing.{name}": () for name in of_scans} | stored


def _from_4(stored: Stored) -> Stored:
    of_the_stack = {"identity_init": False, "inner_votes": "3d", "whitening": False}
    of_the_model: dict[str, Any] = {
        "rescaps": of_the_stack | {"shared_transforms": False},
        "deepcaps": of_the_stack | {"shared_transforms": False},
        "capsnet": {"shared_transforms": False},
        "group_caps": {"features": ()},
    }
    added = {f"model.{key}": x for key, x in of_the_model.get(stored["model.name"], {}).items()}
    return added | {"optimizer.muon_momentum": 0.9, "optimizer.muon_steps": 5} | stored


def _from_5(stored: Stored) -> Stored:
    # A run that a later release has resumed shows its first format in its decoding alone.
    began_in = {"exact": 1, "draft": 2, "usual": stored["format_version"]}[stored.pop("decoding")]
    stored = {"body_digest": "", "labels_digest": "", "began_in": began_in} | stored
    if began_in < 3:  # Spaces and commas never parted a cell's labels.
        stored["data.label_separator"] = stored["data.label_separator"] or "|;"
    if stored["task"] == "masks":  # One structure, of which a patch is the whole image.
        stored |= {"task": "structures", "mask_values": (0, 255)}
        stored |= {"preprocessing.resizes": True, "preprocessing.spacing": (1, 1)}
    if stored["task"] == "structures":
        stored["regions"] = ()
        if not (stored["data.classes"] or stored["data.foreground"]):  # Nothing was guessed.
            stored["data.foreground" if len(stored["class_names"]) == 2 else "data.classes"] = "all"
    return stored


def _from_6(stored: Stored) -> Stored:
    return {"record_digest": "", "class_order": stored["class_names"]} | stored


def _from_7(stored: Stored) -> Stored:
    return {"preprocessing.window": (), "preprocessing.is_plain": True} | stored


def _from_8(stored: Stored) -> Stored:
    return {"data.centre_crop": None, "preprocessing.centre_crop": None} | stored


def _from_9(stored: Stored) -> Stored:
    return {"data.target": "", "augment.noise": 0.0} | stored


_MIGRATIONS = (_from_1, _from_2, _from_3, _from_4, _from_5, _from_6, _from_7, _from_8, _from_9)
