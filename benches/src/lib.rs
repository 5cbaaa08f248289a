//! The benchmarks are in `benches/` (criterion) and `tpch/` (beside other engines).
