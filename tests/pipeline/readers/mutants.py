"""Read damaged copies of a file under a memory cap, and print those that fail in a wrong way.

Run as a program, since a library may abort it: python -m ... COUNT SEED [FILE HEADER_BYTES]...
"""

import faulthandler
import re
import resource
import sys
import warnings
from pathlib import Path

import numpy as np
import psutil

from msvd.errors import InputError
from msvd_pipeline.readers import read

MEMORY, SECONDS = 1 << 30, 20
NUMBERS = [0, 1, 2, 255, 2**15, 2**16 - 1, 10**6, 10**9, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1]
WORDS = [*map(str, NUMBERS), "9" * 30, "-1", "1e308", "nan", "inf", "", "list", '"', "²", "a b"]


def mutate(content, places, random):
    """Overwrite a field, replace a word, drop or repeat a line, or cut the file short."""
    data, at = bytearray(content), int(random.choice(places))
    words = [m for m in re.finditer(rb"[\w.+-]+", content[: max(places)]) if m.end() > at]
    start, stop = content.rfind(b"\n", 0, at) + 1, content.find(b"\n", at) + 1
    is_text = content[:40].isascii() and not content.startswith(b"LASF")
    match random.choice(
        6, p=[0.1, 0.1, 0.5, 0.1, 0.1, 0.1] if is_text else [0.6, 0.3, 0, 0, 0, 0.1]
    ):
        case 0:
            width = int(random.choice([1, 2, 4, 8]))
            number = NUMBERS[random.integers(len(NUMBERS))]
            data[at : at + width] = min(number, 256**width - 1).to_bytes(width, "little")
        case 1:
            data[at] ^= 1 << int(random.integers(8))
        case 2 if words:
            data[slice(*words[0].span())] = random.choice(WORDS).encode()
        case 3:
            del data[start:stop]
        case 4:
            data[start:start] = content[start:stop]
        case _:
            del data[at:]
    return bytes(data)


def main(sound, header_bytes, count, seed):
    warnings.simplefilter("ignore")
    content, path = sound.read_bytes(), sound.with_stem("mutant")
    # The header with the first rows, and the end, where LAZ has its table of chunks.
    places = [*range(header_bytes), *range(len(content) - 90, len(content))]
    read(sound)
    cap = psutil.Process().memory_info().vms + MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
    random, refused = np.random.default_rng(seed), 0
    for index in range(count):
        path.write_bytes(mutate(content, places, random))
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            read(path)
        except InputError:
            refused += 1
        except BaseException as error:
            kept = path.rename(path.with_stem(f"failed-{index}"))
            sys.stderr.write(f"{kept}: {error!r:.200}\n")
    faulthandler.cancel_dump_traceback_later()
    sys.stdout.write(f"{refused}\n")


if __name__ == "__main__":
    for name, size in zip(sys.argv[3::2], sys.argv[4::2], strict=True):
        main(Path(name), int(size), int(sys.argv[1]), int(sys.argv[2]))
