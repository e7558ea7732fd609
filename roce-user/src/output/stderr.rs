//! Standard error, which an agent must never wait for.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

/// Messages beyond this many bytes of backlog are dropped, and counted.
const MAX_BACKLOG: usize = 4 << 20;
/// At exit, a reader that takes nothing for this long is given up on.
const EXIT_WAIT: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<Sender<Vec<u8>>> = OnceLock::new();
static BACKLOG: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);

/// Writes never fail: a closed or full standard error is no reason to stop working.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        match QUEUE.get() {
            None => write_now(message),
            Some(_) if BACKLOG.load(Relaxed) > MAX_BACKLOG => {
                DROPPED.fetch_add(1, Relaxed);
            }
            Some(queue) => {
                BACKLOG.fetch_add(message.len(), Relaxed);
                let _ = queue.send(message.into());
            }
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_now(message: &[u8]) {
    let _ = io::stderr().write_all(message);
}

/// From now on, a thread does the writing.
pub fn write_in_background() -> io::Result<()> {
    let (queue, messages) = mpsc::channel::<Vec<u8>>();
    std::thread::Builder::new().name("log".into()).spawn(move || {
        for message in messages {
            write_now(&message);
            let dropped = DROPPED.swap(0, Relaxed);
            if dropped > 0 {
                let note = format!("rocemark: warning: {dropped} messages found no reader\n");
                write_now(note.as_bytes());
            }
            BACKLOG.fetch_sub(message.len(), Relaxed);
        }
    })?;
    QUEUE.get_or_init(|| queue);
    Ok(())
}

/// Waits for the backlog to be written, as long as the reader takes any of it.
pub fn drain() {
    let mut backlog = BACKLOG.load(Relaxed);
    let mut progressed = Instant::now();
    while backlog > 0 && progressed.elapsed() < EXIT_WAIT {
        std::thread::sleep(Duration::from_millis(1));
        let now = BACKLOG.load(Relaxed);
        if now != backlog {
            backlog = now;
            progressed = Instant::now();
        }
    }
}
