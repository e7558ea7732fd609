//! Standard output behind a thread, so that a slow reader holds up nothing else.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};

use tokio::sync::oneshot;

pub struct StdoutQueue {
    batches: Option<Sender<Vec<u8>>>,
    unwritten: Arc<AtomicUsize>,
    end: Option<oneshot::Receiver<io::Result<()>>>,
}

impl StdoutQueue {
    pub fn new() -> io::Result<Self> {
        let (batches, queue) = mpsc::channel::<Vec<u8>>();
        let (report, end) = oneshot::channel();
        let unwritten = Arc::new(AtomicUsize::new(0));
        let count = unwritten.clone();
        let write = move |batch: Vec<u8>| {
            io::stdout().write_all(&batch).and_then(|()| io::stdout().flush())?;
            count.fetch_sub(1, Ordering::Relaxed);
            Ok(())
        };
        std::thread::Builder::new()
            .name("output".into())
            .spawn(move || report.send(queue.into_iter().try_for_each(write)))?;
        Ok(Self { batches: Some(batches), unwritten, end: Some(end) })
    }

    pub fn send(&self, batch: Vec<u8>) {
        if let Some(batches) = &self.batches
            && !batch.is_empty()
        {
            self.unwritten.fetch_add(1, Ordering::Relaxed);
            // If the thread is gone, `ended` tells why.
            let _ = batches.send(batch);
        }
    }

    /// Whether the reader has yet to take what was sent.
    pub fn is_behind(&self) -> bool {
        self.unwritten.load(Ordering::Relaxed) > 0
    }

    pub fn close(&mut self) {
        self.batches = None;
    }

    /// Completes when writing fails, or after [`Self::close`] when all is written.
    pub async fn ended(&mut self) -> io::Result<()> {
        let Some(end) = &mut self.end else { return Ok(()) };
        let outcome = end.await.unwrap_or(Ok(()));
        self.end = None;
        outcome
    }
}
