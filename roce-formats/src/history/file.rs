//! Opens a history, and tells ours from a file that is not.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use roce_model::text::printable_path;
use rusqlite::config::DbConfig;
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, ErrorCode, OpenFlags};

const FORMAT: u32 = 1;
const APPLICATION_ID: [u8; 4] = *b"RoCE";
/// Where the header has it: sqlite.org/fileformat.html, section 1.3.
const APPLICATION_ID_AT: u64 = 68;
const LOCK_WAIT: Duration = Duration::from_secs(1);
const DAMAGED: &str = ".damaged";
const LOG_FILES: [&str; 2] = ["-wal", "-shm"];

/// Another process has the [`Claim`].
#[derive(Debug)]
pub struct InUse;

impl std::fmt::Display for InUse {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("another rocemark is writing it: give each its own file")
    }
}

/// The right to write one history. A second agent waits until the first has ended.
///
/// It must outlive the connection: closing any descriptor of a file drops SQLite's locks on it.
pub struct Claim {
    path: PathBuf,
    file: File,
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being started has a copy of the descriptor.
        let _ = self.file.unlock();
    }
}

impl Claim {
    pub fn take(path: &Path) -> Result<Self> {
        if let Some(directory) = path.parent() {
            fs::create_dir_all(directory).context("cannot make its directory")?;
        }
        // Root's files get root's group, or the package's from its directory. Another user's group
        // may hold everyone. SQLite gives its log files the same mode.
        let mode = if rustix::process::geteuid().is_root() { 0o640 } else { 0o600 };
        let file = OpenOptions::new().read(true).write(true).create(true).mode(mode).open(path)?;
        ensure!(file.metadata()?.is_file(), "it is not a plain file: name one");
        ensure!(file.try_lock().is_ok(), InUse);
        Ok(Self { path: path.into(), file })
    }

    /// False once someone has removed or replaced the file.
    pub fn is_current(&self) -> bool {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        self.path.metadata().map(identity).ok() == self.file.metadata().map(identity).ok()
    }

    /// The size of the write-ahead log, which grows for as long as a reader holds on to old data.
    pub fn log_bytes(&self) -> u64 {
        beside(&self.path, "-wal").metadata().map_or(0, |metadata| metadata.len())
    }

    /// Makes the tables if the file is empty.
    pub fn open_to_write(&self) -> Result<Connection> {
        let is_new = self.file.metadata()?.len() == 0;
        ensure!(
            is_new || self.is_ours(),
            "it is not a history, and is left as it is: name another file"
        );
        self.close_to_others().context("cannot take other users' rights to it away")?;
        let database = connect(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // With its log files kept, the history can be read by those who may not write beside it.
        database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        if is_empty(&database)? {
            let id = i32::from_be_bytes(APPLICATION_ID);
            database.execute_batch(&format!(
                "PRAGMA auto_vacuum = INCREMENTAL; BEGIN; PRAGMA application_id = {id}; \
                 PRAGMA user_version = {FORMAT}; {} COMMIT",
                include_str!("schema.sql")
            ))?;
        }
        require_our_format(&database)?;
        if !database.column_exists(None, "owners", "tenant")? {
            database.execute_batch("ALTER TABLE owners ADD COLUMN tenant TEXT")?;
        }
        // With these, a commit survives a crash of the process. A power cut may lose the last
        // commits, but does not corrupt the file.
        database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
        Ok(database)
    }

    /// It has the policy, and names of jobs and pods that take root to learn.
    fn close_to_others(&self) -> std::io::Result<()> {
        for main in [self.path.clone(), beside(&self.path, DAMAGED)] {
            for path in LOG_FILES.map(|suffix| beside(&main, suffix)).into_iter().chain([main]) {
                let mode = path.metadata().map_or(0, |metadata| metadata.mode());
                if mode & 0o007 != 0 {
                    fs::set_permissions(path, Permissions::from_mode(mode & 0o770))?;
                }
            }
        }
        Ok(())
    }

    /// Where the header is destroyed, the log files that we keep beside it still tell.
    fn is_ours(&self) -> bool {
        let mut header = [0; APPLICATION_ID_AT as usize + 4];
        let is_database = self.file.read_exact_at(&mut header, 0).is_ok()
            && header.starts_with(b"SQLite format 3\0");
        if is_database {
            return header.ends_with(&APPLICATION_ID);
        }
        beside(&self.path, "-wal").exists()
    }

    /// Moves a damaged history out of the way, in place of any earlier one. Returns where it is.
    pub fn set_aside(self) -> Result<PathBuf> {
        let damaged = beside(&self.path, DAMAGED);
        for suffix in LOG_FILES {
            if beside(&self.path, suffix).exists() {
                fs::rename(beside(&self.path, suffix), beside(&damaged, suffix))?;
            }
        }
        fs::rename(&self.path, &damaged)?;
        Ok(damaged)
    }
}

/// The connection sees the history as it was at this moment, whatever the agent adds or thins.
pub fn open_to_read(path: &Path) -> Result<Connection> {
    let name = printable_path(path);
    let file = File::open(path).map_err(|error| {
        let fix = match error.kind() {
            ErrorKind::PermissionDenied => "it is for root and the group rocemark: use sudo",
            _ => "`rocemark run --history FILE` records one; name it with --history",
        };
        Error::new(error).context(format!("cannot open {name} ({fix})"))
    })?;
    ensure!(file.metadata()?.is_file(), "{name} is not a plain file: name the history in it");
    drop(file);
    let open = || {
        let database = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        database.execute_batch("BEGIN")?;
        require_our_format(&database)?;
        Ok(database)
    };
    open().map_err(|error| name_and_advise(error, path))
}

/// Names the file if `error` comes from reading it.
pub fn explain(error: Error, path: &Path) -> Error {
    let is_of_file =
        error.is::<rusqlite::Error>() || error.is::<FromSqlError>() || is_damage(&error);
    if is_of_file { name_and_advise(error, path) } else { error }
}

/// SQLite words its errors too briefly.
fn name_and_advise(error: Error, path: &Path) -> Error {
    let name = printable_path(path);
    let fix = match code(&error) {
        Some(ErrorCode::NotADatabase) => {
            " (it is no history, is compressed, or has a damaged header)"
        }
        Some(ErrorCode::DatabaseCorrupt) => " (`sqlite3 FILE .recover` may save most of it)",
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => {
            " (without its -wal and -shm files, it must be in a directory that you may write to)"
        }
        _ => "",
    };
    error.context(format!("cannot read {name}{fix}"))
}

pub fn is_damage(error: &Error) -> bool {
    matches!(code(error), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        || error.is::<serde_json::Error>()
}

fn code(error: &Error) -> Option<ErrorCode> {
    error.downcast_ref::<rusqlite::Error>()?.sqlite_error_code()
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    // An absolute path is never taken for a URI, or for ":memory:".
    let database = Connection::open_with_flags(
        std::path::absolute(path)?,
        access | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    database.busy_timeout(LOCK_WAIT)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    // We read tables only, and a view in a file from elsewhere could run for ever.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    database.set_prepared_statement_cache_capacity(32);
    Ok(database)
}

fn is_empty(database: &Connection) -> Result<bool> {
    Ok(database.query_row("SELECT count(*) = 0 FROM sqlite_master", [], |row| row.get(0))?)
}

fn require_our_format(database: &Connection) -> Result<()> {
    let id: i32 = database.pragma_query_value(None, "application_id", |row| row.get(0))?;
    ensure!(
        id.to_be_bytes() == APPLICATION_ID,
        "it is not a history: `rocemark run --history FILE` records one"
    );
    let format: u32 = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format != FORMAT {
        bail!("it has history format {format}, and this rocemark knows {FORMAT}: upgrade it");
    }
    Ok(())
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

/// A copy to hand on: it has only what ended from `since` on, and no text of a policy.
pub fn recent_copy(path: &Path, since: f64) -> Result<Vec<u8>> {
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let copy = folder.path().join("history.db");
    let original = open_to_read(path)?;
    original.execute_batch("COMMIT")?;
    original.execute("VACUUM INTO ?", [copy.to_string_lossy()])?;
    let database = connect(&copy, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    for table in ["windows_fine", "windows_10s", "windows_60s", "episodes", "queue_pairs", "runs"] {
        database.execute(&format!("DELETE FROM {table} WHERE end < ?"), [since])?;
    }
    database.execute("DELETE FROM changes WHERE time < ?", [since])?;
    database.execute("UPDATE runs SET start = max(start, ?)", [since])?;
    super::settings::withhold_policy(&database)?;
    // VACUUM also leaves out the pages that held what was deleted.
    database.execute_batch(
        "DELETE FROM owners WHERE id NOT IN (SELECT owner FROM queue_pairs); VACUUM",
    )?;
    drop(database);
    Ok(fs::read(copy)?)
}
