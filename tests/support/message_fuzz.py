"""Damages schemas and payloads at random. The only outcomes allowed are valid rows and `McapError`.

For a longer run than the tests', under a memory cap: python -m tests.support.message_fuzz SECONDS [FIRST_SEED]
"""

import itertools
import random
import resource
import sys
import time
from collections import Counter
from dataclasses import replace

from daft_mcap import Limits, McapError
from daft_mcap.messages import open_decoder
from tests.support.message_examples import EXAMPLES
from tests.support.typed_messages import binary

_LENGTHS = (0, 1, 2, 4, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 4, 2**32 - 1)
_WORDS = (
    b"[]",
    b"[0]",
    b"[4294967295]",
    b"{",
    b"}",
    b"<",
    b'"',
    b"\n",
    b"null",
    b"-1",
    b"1e999",
    b"9" * 25,
    b"\\ud800",
)


def damage(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        match rng.randrange(7):
            case 0:
                data[at : at + 1] = rng.randbytes(1)
            case 1:
                data[at : at + 1] = [byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]]
            case 2:
                data[at & ~3 : (at & ~3) + 4] = rng.choice(_LENGTHS).to_bytes(4, rng.choice(("little", "big")))
            case 3:
                del data[at : at + rng.choice((1, 4, 20, len(data)))]
            case 4:
                data[at:at] = data[other : other + rng.randrange(40)]
            case 5:
                data[at : at + 4] = data[other : other + 4]
            case 6:
                data[at : at + rng.randrange(3)] = rng.choice(_WORDS)
    return bytes(data)


def trial(example, seed):
    """What was damaged, and the outcome."""
    channel, sound, _ = example
    rng = random.Random(seed)
    payloads = rng.choices(sound, k=rng.choice((1, 3, 40)))
    target = rng.choice(("schema", "payload"))
    if target == "schema":
        channel = replace(channel, schema_data=damage(channel.schema_data, rng))
    else:
        place = rng.randrange(len(payloads))
        payloads[place] = damage(payloads[place], rng)
    try:
        decoder = open_decoder(channel, Limits(), binary(rng.choice((sound, payloads))))
        names = decoder.schema.names
        fields = rng.choice((None, [(name,) for name in names if rng.random() < 0.3]))
        batch = decoder.decode(binary(payloads), fields)
        stamps = decoder.stamps(binary(payloads))
    except McapError:
        return target, "refused"
    batch.validate(full=True)
    assert len(batch) == len(stamps) == len(payloads)
    assert fields is not None or batch.schema == decoder.schema
    return target, "rows"


def main(seconds, first_seed=0):
    examples = {name: make() for name, make in EXAMPLES.items()}
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    counts, slowest, deadline = Counter(), 0.0, time.monotonic() + seconds
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first_seed)):
        for name, example in examples.items():
            began = time.process_time()
            try:
                counts[trial(example, seed)] += 1
            except Exception as error:
                counts["other", type(error).__name__] += 1
                print(f"{name}, seed {seed}: {error!r:.200}")
            slowest = max(slowest, time.process_time() - began)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{counts.total()} trials, slowest {slowest:.2f} s, peak {peak_mib} MiB: {dict(counts)}")
    return any(target == "other" for target, _ in counts)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
