//! Repeats a reading in a thread of its own, so that one stuck in a driver stalls nothing else.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

pub struct Background<T> {
    requests: Option<SyncSender<()>>,
    readings: Receiver<T>,
    is_busy: bool,
    latest: Option<(Arc<T>, Instant)>,
}

impl<T: Send + 'static> Background<T> {
    pub fn spawn(mut read: impl FnMut() -> T + Send + 'static) -> std::io::Result<Self> {
        let (requests, requested) = mpsc::sync_channel(1);
        let (results, readings) = mpsc::channel();
        std::thread::Builder::new().name("sampler".into()).spawn(move || {
            while requested.recv().is_ok() && results.send(read()).is_ok() {}
            // What `read` owns is put back before the channel tells that we are done.
            drop(read);
        })?;
        Ok(Self { requests: Some(requests), readings, is_busy: false, latest: None })
    }

    /// Asks for a reading unless one is under way, and waits no longer than `patience` for it.
    pub fn refresh(&mut self, patience: Duration) {
        if let Ok(late) = self.readings.try_recv() {
            (self.latest, self.is_busy) = (Some((Arc::new(late), Instant::now())), false);
        }
        // One that has already outlasted its patience is not waited for again.
        if !self.is_busy
            && self.requests.as_ref().is_some_and(|requests| requests.try_send(()).is_ok())
        {
            let reading = self.readings.recv_timeout(patience).ok();
            self.is_busy = reading.is_none();
            self.latest =
                reading.map(|reading| (Arc::new(reading), Instant::now())).or(self.latest.take());
        }
    }

    /// The latest reading and its age.
    pub fn latest(&self) -> Option<(&Arc<T>, Duration)> {
        self.latest.as_ref().map(|(reading, taken)| (reading, taken.elapsed()))
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        const PATIENCE: Duration = Duration::from_secs(5);
        self.requests = None;
        while !matches!(
            self.readings.recv_timeout(PATIENCE),
            Err(RecvTimeoutError::Disconnected | RecvTimeoutError::Timeout)
        ) {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_reading_leaves_the_last_one_in_place() {
        let (feed, source) = mpsc::channel();
        let mut background = Background::spawn(move || source.recv().unwrap_or(0)).unwrap();
        feed.send(1).unwrap();
        background.refresh(Duration::from_secs(60));
        background.refresh(Duration::from_millis(1));
        background.refresh(Duration::MAX);
        assert_eq!(**background.latest().unwrap().0, 1);
        drop(feed);
    }
}
