"""The stamps in ZTF's and Rubin's alerts, from files or from memory."""

import io
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import fastavro
import numpy as np
import pyarrow.parquet as pq

from simgen.core.errors import InputError
from simgen.stamps.reading.pixels import window
from simgen.stamps.reading.singles import Single
from simgen.stamps.settings import CHANNELS
from simgen.table import Array

SUFFIXES = (".avro", ".parquet")

_ZTF_SIDE = 63
_NANOJANSKY_MAG = 31.4
_TAI_MINUS_UTC = 37 / 86400
_FITS_BLOCK, _AVRO_MARKER, _MOST_BYTES = 2880, 16, 2**24
_END = re.compile(rb"(?s)(?:.{80})*?END {77}")
_CARD = re.compile(rb"(BITPIX|NAXIS[12]|CRPIX[12]) *= +([-+.\dE]+)")
_DAMAGE = ValueError, EOFError, LookupError, TypeError, OSError, zlib.error


def alert_stamps(inputs: Iterable[Any]) -> Iterator[Single]:
    """Read alerts: Avro or Parquet files, the bytes of Avro files, records, or tables of them."""
    messages = _Messages()
    for number, item in enumerate(inputs, 1):
        try:
            yield from map(_alert, _records(item, messages))
        except _DAMAGE as error:
            name = item if isinstance(item, Path) else f"item {number} of the alerts"
            raise InputError(
                f"{name} is damaged, or is not a ZTF or Rubin alert ({error!r}). A message that "
                "doesn't carry its schema must be decoded first."
            ) from error


class _Messages:
    """Decodes Avro files in memory. Each schema is parsed once: that costs more than an alert."""

    def __init__(self) -> None:
        self._readers: dict[bytes, tuple[io.BytesIO, Iterator[Any], bytes]] = {}

    def records(self, message: bytes) -> Iterator[Any]:
        # A marker of the file's own ends its header and each of its blocks.
        marker = message[-_AVRO_MARKER:]
        header, _, body = message.partition(marker)
        if header not in self._readers:
            stream = io.BytesIO(message)
            self._readers[header] = stream, fastavro.block_reader(stream), marker
            if stream.tell() != len(header) + _AVRO_MARKER:
                raise EOFError("it is cut short")
        stream, blocks, known = self._readers[header]
        stream.seek(0)
        size = stream.write(body.replace(marker, known))
        stream.truncate()
        stream.seek(0)
        while stream.tell() < size:
            yield from next(blocks)


def _records(item: Any, messages: _Messages) -> Iterator[Any]:
    if isinstance(item, Mapping):
        yield item
    elif hasattr(item, "to_pylist"):
        yield from item.to_pylist()
    elif hasattr(item, "to_dict"):
        yield from item.to_dict("records")
    elif isinstance(item, Path) and item.suffix.lower() == ".parquet":
        with pq.ParquetFile(item) as stored:
            wanted = ["candid", "objectId", "candidate", "diaSource", *map(_field, CHANNELS)]
            for batch in stored.iter_batches(256, columns=wanted):
                yield from batch.to_pylist()
    elif isinstance(item, Path) and item.stat().st_size > _MOST_BYTES:
        with item.open("rb") as file:
            yield from fastavro.reader(file)
    else:
        yield from messages.records(item.read_bytes() if isinstance(item, Path) else bytes(item))


def _field(channel: str) -> str:
    return f"cutout{channel.capitalize()}"


def _alert(record: Mapping[str, Any]) -> Single:
    rubin = record.get("diaSource")
    facts, images = _rubin_facts(rubin) if rubin else _ztf_facts(record), {}
    for channel in (name for name in CHANNELS if record.get(_field(name))):
        try:
            image, cards = _image(record[_field(channel)])
            if rubin:  # Its reference pixel is the source, which may be off the middle.
                image = window(image, round(cards[b"CRPIX1"]) - 1, round(cards[b"CRPIX2"]) - 1)
        except _DAMAGE:
            facts["note"] = f"the {channel} cutout is damaged"
            continue
        images[channel], (height, width) = image, image.shape
        if not rubin and (height, width) != (_ZTF_SIDE, _ZTF_SIDE):
            facts["note"] = f"undersized: {width} x {height} pixels, cut off by the chip's edge"
    # ZTF has already turned the sign for a source that has faded.
    if rubin and (rubin["psfFlux"] or 0) < 0 and "difference" in images:
        images["difference"] = -images["difference"]
    return Single(images, facts)


def _ztf_facts(record: Mapping[str, Any]) -> dict[str, Any]:
    candidate = record["candidate"]
    return {
        "source_id": str(record["candid"]),
        "object_id": record["objectId"],
        "mjd": candidate["jd"] - 2400000.5,
        "mag": candidate["magpsf"] or math.nan,
        "snr": 1.0857 / (candidate["sigmapsf"] or math.nan),
    }


def _rubin_facts(source: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "source_id": str(source["diaSourceId"]),
        "object_id": str(source.get("diaObjectId") or source.get("ssObjectId") or ""),
        "mjd": source["midpointMjdTai"] - _TAI_MINUS_UTC,
        "mag": _NANOJANSKY_MAG - 2.5 * math.log10(abs(source["psfFlux"] or math.nan)),
        "snr": abs(source.get("snr") or math.nan),
    }


def _image(cutout: Any) -> tuple[Array, dict[bytes, float]]:
    """Give a cutout's first image and some of its cards, far sooner than astropy would."""
    if isinstance(cutout, Mapping):  # ZTF's, which are gzipped.
        cutout = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(
            cutout["stampData"], _MOST_BYTES
        )
    if not (header := _END.match(cutout)):
        raise ValueError("not FITS")
    cards = {name: float(value) for name, value in _CARD.findall(header[0])}
    shape, kind = (int(cards[b"NAXIS2"]), int(cards[b"NAXIS1"])), f">f{-cards[b'BITPIX'] / 8:g}"
    start = math.ceil(header.end() / _FITS_BLOCK) * _FITS_BLOCK
    return np.frombuffer(cutout, kind, math.prod(shape), start).reshape(shape), cards
