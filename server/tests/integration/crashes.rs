//! Transfers between two tables from two processes, beside compaction, while the processes are killed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio_postgres::{Client, Config, Error, NoTls};

use crate::support::{Server, tarn};

const SERVE: [&str; 3] = ["serve", "--optimize-interval", "0.05"];
const KILLS: usize = 10;
/// Progress between two kills, so that a slow machine tests as much as a fast one.
const COMMITS_A_KILL: i32 = 4;

const SETUP: &str = "
    CREATE TABLE debits WITH ('write.update.mode' = 'merge-on-read') AS SELECT generate_series(0, 7) AS account, 100 AS balance;
    CREATE TABLE credits (transfer int, amount int)";
const TOTAL: &str = "SELECT (SELECT sum(balance) FROM debits) + (SELECT count(*) FROM credits)";

#[derive(Default)]
struct Shared {
    ports: [AtomicU16; 2],
    last_transfer: AtomicI32,
    commits: AtomicI32,
    is_over: AtomicBool,
}

impl Shared {
    /// Calls `work` until the test is over, on a new connection whenever its server has died.
    async fn repeat(&self, server: usize, mut work: impl AsyncFnMut(&Client) -> Result<(), Error>) {
        while !self.is_over.load(Relaxed) {
            let connecting =
                Config::new().host("127.0.0.1").port(self.ports[server].load(Relaxed)).user("tarn").clone();
            let Ok((client, connection)) = connecting.connect(NoTls).await else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            tokio::spawn(connection);
            while !self.is_over.load(Relaxed) {
                let Err(error) = work(&client).await else { continue };
                assert_eq!(error.as_db_error(), None);
                break;
            }
        }
    }

    /// Gives the transfers that were acknowledged, and those that were refused.
    async fn transfer(&self, server: usize) -> [Vec<i32>; 2] {
        let (mut acknowledged, mut refused) = (Vec::new(), Vec::new());
        self.repeat(server, async |client| {
            let id = self.last_transfer.fetch_add(1, Relaxed);
            let debit = format!("UPDATE debits SET balance = balance - 1 WHERE account = {id} % 8");
            client.batch_execute(&format!("BEGIN; {debit}; INSERT INTO credits VALUES ({id}, 1)")).await?;
            match client.batch_execute("COMMIT").await {
                Err(error) if error.code().is_some_and(|state| state.code() == "40001") => refused.push(id),
                committed => {
                    committed?;
                    acknowledged.push(id);
                    self.commits.fetch_add(1, Relaxed);
                }
            }
            Ok(())
        })
        .await;
        [acknowledged, refused]
    }

    async fn read(&self, server: usize) {
        self.repeat(server, async |client| {
            assert_eq!(client.query_one(TOTAL, &[]).await?.get::<_, i64>(0), 800, "half of a transfer was seen");
            tokio::time::sleep(Duration::from_millis(20)).await;
            Ok(())
        })
        .await;
    }

    async fn tidy(&self, server: usize) {
        self.repeat(server, async |client| {
            for statement in ["OPTIMIZE debits", "OPTIMIZE credits", "VACUUM RETAIN 0 HOURS"] {
                client.batch_execute(statement).await?;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_transfer_is_lost_or_doubled() {
    let (folder, shared) = (tempfile::tempdir().unwrap(), Arc::new(Shared::default()));
    let mut servers = [0, 1].map(|_| Server::start(folder.path(), &SERVE));
    servers[0].connect().await.batch_execute(SETUP).await.unwrap();
    servers.iter().zip(&shared.ports).for_each(|(server, port)| port.store(server.port, Relaxed));

    let (path, killer) = (folder.path().to_owned(), shared.clone());
    let killing = std::thread::spawn(move || {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..KILLS {
            let (wanted, victim) = (killer.commits.load(Relaxed) + COMMITS_A_KILL, random.random_range(0..2));
            while killer.commits.load(Relaxed) < wanted && Arc::strong_count(&killer) > 1 {
                std::thread::sleep(Duration::from_millis(5));
            }
            std::thread::sleep(Duration::from_millis(random.random_range(0..80)));
            // Port 0 is never anyone's, whereas the dead server's could be taken by another test.
            killer.ports[victim].store(0, Relaxed);
            servers[victim].stop("KILL");
            servers[victim] = Server::start(&path, &SERVE);
            killer.ports[victim].store(servers[victim].port, Relaxed);
        }
        killer.is_over.store(true, Relaxed);
        servers
    });
    let ([first, refused], [second, also_refused], ..) =
        tokio::join!(shared.transfer(0), shared.transfer(1), shared.read(0), shared.read(1), shared.tidy(0));
    drop(killing.join().unwrap());

    let server = Server::start(folder.path(), &["serve"]);
    let client = server.connect().await;
    let rows = client.query("SELECT transfer FROM credits", &[]).await.unwrap();
    let stored: BTreeSet<i32> = rows.iter().map(|row| row.get(0)).collect();
    assert_eq!(stored.len(), rows.len(), "a transfer was doubled");
    assert!(first.iter().chain(&second).all(|id| stored.contains(id)), "an acknowledged transfer was lost");
    assert!(refused.iter().chain(&also_refused).all(|id| !stored.contains(id)), "a refused transfer was stored");
    assert_eq!(client.query_one(TOTAL, &[]).await.unwrap().get::<_, i64>(0), 800);
    assert!(tarn(folder.path(), &["check"]).output().unwrap().status.success());
}
