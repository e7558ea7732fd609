//! What the test programs and the benchmark share.
#![allow(dead_code, unused_imports, unused_macros, reason = "each program uses a part of it")]

pub mod busy;
pub mod busy_why;
pub mod clos;
pub mod cluster;
pub mod command;
pub mod connectx;
pub mod dice;
pub mod frames;
pub mod gpu_node;
pub mod history;
pub mod hosts;
pub mod jobs;
pub mod kernel;
pub mod lab;
pub mod made_node;
pub mod mlx5;
pub mod nldev;
pub mod scenarios;
pub mod snapshots;
pub mod stores;
pub mod timed_nic;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use command::{Ran, Records, Running, rocemark, sh, tool};
pub use frames::*;
pub use kernel::Loaded;
pub use lab::{Lab, RX, TX};
pub use rocemark::synth::{Body, Frame};
pub use serde_json::{Value, json};

/// Fails the test unless it runs as root, or has these programs.
macro_rules! need {
    (root $(, $program:literal)*) => {
        need!($($program),*);
        $crate::support::require(rustix::process::geteuid().is_root(), "root");
    };
    ($($program:literal),*) => {
        assert_ne!(env!("CARGO_CRATE_NAME"), "suite", "a test with needs belongs in tests/system");
        $($crate::support::require($crate::support::command::has($program), $program);)*
    };
}
pub(crate) use need;

#[track_caller]
pub fn require(is_there: bool, what: &str) {
    assert!(is_there, "this test needs {what}; `cargo xtask test` provides it");
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// Other projects' files, which are not ours to ship and may be absent.
pub fn public_samples() -> PathBuf {
    std::env::var_os("ROCEMARK_PUBLIC_DATA")
        .map_or_else(|| project("../shared/data/public"), PathBuf::from)
}

/// Mark a test that calls this with `#[ignore]`: `cargo xtask test` runs it where the samples exist.
pub fn public(path: &str) -> PathBuf {
    assert!(public_samples().is_dir(), "set ROCEMARK_PUBLIC_DATA to the directory of the samples");
    public_samples().join(path)
}

pub fn files_in(directory: &Path) -> Vec<String> {
    let mut files: Vec<String> = directory
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path().to_str().unwrap().into())
        .collect();
    files.sort();
    files
}

/// One of our own Soft-RoCE captures.
pub fn capture(name: &str) -> String {
    project(&format!("tests/data/{name}.pcap.zst")).to_str().unwrap().into()
}

/// A temporary directory.
pub struct Dir(tempfile::TempDir);

impl Dir {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("rocemark").tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        // A reader never sees half a file.
        std::fs::write(self.path(".draft"), content).unwrap();
        std::fs::rename(self.path(".draft"), &path).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}

/// Polls until `poll` has a result. The limit is only there to end a hang.
#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn matches(record: &Value, pattern: &Value) -> bool {
    pattern.as_object().unwrap().iter().all(|(name, value)| record.get(name) == Some(value))
}

/// Asserts that `record` has every field of `pattern`.
#[track_caller]
pub fn assert_has(record: &Value, pattern: Value) {
    assert!(matches(record, &pattern), "wanted {pattern}\n   got {record}");
}

/// The page's document once its scripts have run. No name resolves, so nothing can reach out.
pub fn chromium(page: &str, dir: &Dir) -> String {
    let options =
        "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom";
    let mut command =
        tool(&format!("chromium {options} --user-data-dir={} file://{page}", dir.path("profile")));
    Ran::of(command.arg("--host-resolver-rules=MAP * ~NOTFOUND")).ok().out
}

/// For a stress test: `cargo xtask stress` asks for the full size.
pub fn size(short: u64, full: u64) -> u64 {
    if std::env::var("ROCEMARK_STRESS").as_deref() == Ok("full") { full } else { short }
}

pub fn decompressed(file: &Path) -> Vec<u8> {
    zstd::decode_all(std::fs::File::open(file).unwrap()).unwrap()
}
