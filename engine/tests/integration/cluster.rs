//! What only a library's options can set up. `tests/test_cluster.py` has the rest, on real processes.

use tarn_engine::{Options, Worker};

use crate::support::Lake;

#[test]
fn a_worker_refuses_a_coordinator_of_another_version() {
    let (runtime, mut options) = (tokio::runtime::Runtime::new().unwrap(), Options::new(""));
    options.cluster.secret = "secret".into();
    let (access, listener) =
        (options.cluster.clone(), runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap());
    let workers = vec![listener.local_addr().unwrap().to_string()];
    runtime.spawn(Worker::open(options, false, None).unwrap().serve(listener));

    let mut lake = Lake::with(|options| (options.workers, options.cluster) = (workers.clone(), access.clone()));
    let query = "SET tarn.distribute = always; SELECT sum(n) FROM t";
    assert_eq!(lake.value(&format!("CREATE TABLE t AS SELECT generate_series(1, 4) AS n; {query}")), "10");
    let mut newer = Lake::open(lake.folder.clone(), |options| {
        (options.workers, options.cluster) = (workers, access);
        options.cluster.version = "9.9".into();
    });
    newer.fails(query, "58000", "and its caller 9.9");
    lake.reopen().fails(query, "58000", "no workers");
}
