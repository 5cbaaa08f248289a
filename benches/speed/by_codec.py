"""Loads TPC-H under each Parquet codec, and times its queries with the column cache off."""

import argparse
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from compare import CACHE_OFF
from engines import CORES, Tarn
from workloads import create_tables, generate, read_queries

CODECS = ["snappy", "lz4", "zstd", "uncompressed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, required=True, help="the binary to measure")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="runs of each query (default: 3)")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/tarn-bench", help="where tables are kept")
    options = parser.parse_args()

    generated = generate("tpch", options.scale, options.data.resolve())
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.data.resolve())))
        servers = {
            codec: stack.enter_context(closing(Tarn(options.tarn, scratch / codec, CORES, CACHE_OFF)))
            for codec in CODECS
        }
        for codec, server in servers.items():
            create_tables(server, generated, f"'write.parquet.compression-codec' = '{codec}'")
        seconds = dict.fromkeys(CODECS, 0.0)
        for sql in read_queries("tpch", options.scale).values():
            for codec, server in servers.items():
                seconds[codec] += min(server.run(sql)[0] for _ in range(options.runs))
        print("| Codec | Tables, MB | The queries, ms |\n|---|--:|--:|")
        for codec in CODECS:
            size = sum(file.stat().st_size for file in (scratch / codec).rglob("*.parquet"))
            print(f"| `{codec}` | {size / 2**20:,.0f} | {1000 * seconds[codec]:,.0f} |")


if __name__ == "__main__":
    main()
