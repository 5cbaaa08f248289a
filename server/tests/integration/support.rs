use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use tokio_postgres::{Client, Config, NoTls};

pub fn tarn(warehouse: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tarn"));
    command.args(arguments).env_clear().env("TARN_WAREHOUSE", warehouse).stdin(Stdio::null());
    command.envs(tarn_engine::Options::for_tests(warehouse).catalog.map(|url| ("TARN_CATALOG", url)));
    command
}

/// A server process, killed when dropped.
pub struct Server {
    process: Child,
    pub port: u16,
    /// What it printed before the psql command.
    pub output: String,
}

impl Server {
    pub fn start(warehouse: &Path, arguments: &[&str]) -> Self {
        let mut process = tarn(warehouse, arguments)
            .args(["--listen", "127.0.0.1:0"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (mut lines, mut output) =
            (BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap), String::new());
        let port = lines.find_map(|line| {
            output += &line;
            line.strip_prefix("psql -h 127.0.0.1 -p ")?.strip_suffix(" -U tarn -d tarn")?.parse().ok()
        });
        Self { process, port: port.unwrap_or(0), output }
    }

    pub fn config(&self) -> Config {
        Config::new().host("127.0.0.1").port(self.port).user("tarn").clone()
    }

    pub async fn connect(&self) -> Client {
        let (client, connection) = self.config().connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    pub fn stop(&mut self, signal: &str) -> ExitStatus {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{signal} {}", self.process.id())])
                .status()
                .unwrap()
                .success()
        );
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn code<T>(result: Result<T, tokio_postgres::Error>) -> String {
    result.err().expect("the statement should fail").code().expect("an error from the server").code().to_owned()
}
