//! The shell at a terminal: line editing, history, and statements over several lines.

use std::path::PathBuf;
use std::time::Instant;

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use tarn_engine::{Result, Session, SqlState, TransactionStatus, holds_a_secret, split_statements};

use super::{OutputFormat, report, run_script};
use crate::signals::{Signal, Signals};

const HELP: &str =
    "End a statement with a semicolon. Ctrl-C cancels; \\dt lists tables and views; \\q or Ctrl-D quits.";
const LIST_TABLES: &str =
    "SELECT table_schema AS schema, table_name AS name, table_type AS type FROM information_schema.tables
     WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 1, 2";

fn history_path() -> Option<PathBuf> {
    std::env::var_os("TARN_HISTORY").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".tarn_history")))
}

/// Reads lines until they make whole statements. `None` means that the user has left.
fn read_input(editor: &mut DefaultEditor, status: TransactionStatus) -> rustyline::Result<Option<String>> {
    let mut input = String::new();
    let mark = match status {
        TransactionStatus::Open => "*",
        TransactionStatus::Failed => "!",
        _ => "",
    };
    loop {
        match editor.readline(&format!("tarn{}{mark}> ", if input.is_empty() { '=' } else { '-' })) {
            Ok(line) if input.is_empty() && ["\\q", "exit", "quit"].contains(&line.trim().trim_end_matches(';')) => {
                return Ok(None);
            }
            Ok(line) if input.is_empty() && line.trim() == "\\dt" => return Ok(Some(LIST_TABLES.into())),
            Ok(line) if input.is_empty() && (line.starts_with('\\') || line.trim() == "help") => eprintln!("{HELP}"),
            Ok(line) => input += &(line + "\n"),
            Err(ReadlineError::Interrupted) => input.clear(),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(error),
        }
        match split_statements(&input) {
            (statements, "") if statements.is_empty() => input.clear(),
            (_, "") if holds_a_secret(&input) => return Ok(Some(input)),
            (_, "") => {
                editor.add_history_entry(input.trim_end())?;
                if let Some(Err(error)) = history_path().map(|path| editor.append_history(&path)) {
                    tracing::warn!("could not save the history: {error}");
                }
                return Ok(Some(input));
            }
            _ => {}
        }
    }
}

pub(super) async fn run(session: &mut Session, format: OutputFormat, signals: &mut Signals) -> Result<()> {
    let terminal_error =
        |error: ReadlineError| SqlState::IO_ERROR.error(format!("could not use the terminal: {error}"));
    let config = rustyline::Config::builder().max_history_size(2000).map_err(terminal_error)?.build();
    let mut editor = DefaultEditor::with_config(config).map_err(terminal_error)?;
    // There is no history the first time.
    history_path().inspect(|path| _ = editor.load_history(path));
    eprintln!("tarn {}. {HELP}", env!("CARGO_PKG_VERSION"));
    loop {
        let status = session.transaction_status();
        let mut reading = tokio::task::spawn_blocking(move || (read_input(&mut editor, status), editor));
        let input;
        (input, editor) = loop {
            tokio::select! {
                read = &mut reading => break read?,
                signal = signals.next() => if signal == Signal::Terminate {
                    // The editor is blocked with the terminal in raw mode, and cannot put it back.
                    let _ = std::process::Command::new("stty").arg("sane").status();
                    return Ok(());
                },
            }
        };
        let Some(script) = input.map_err(terminal_error)? else { return Ok(()) };
        let started = Instant::now();
        match signals.cancelling(session.canceller(), run_script(session, &script, format)).await {
            (_, Some(Signal::Terminate)) => return Ok(()),
            (Ok(()), _) => eprintln!("Time: {:.1} ms", started.elapsed().as_secs_f64() * 1e3),
            (Err(error), _) => report(&error),
        }
    }
}
