//! Repeats a reading in a thread of its own, so that one stuck in a driver stalls nothing else.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

pub struct Background<T> {
    requests: Option<SyncSender<()>>,
    readings: Receiver<T>,
    /// When the reading that is under way was asked for.
    asked: Option<Instant>,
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
        Ok(Self { requests: Some(requests), readings, asked: None, latest: None })
    }

    /// Asks for a reading unless one is under way, and waits no longer than `wait` for it.
    pub fn refresh(&mut self, wait: Duration) {
        if let Ok(late) = self.readings.try_recv() {
            self.take(late);
        }
        // One that is already late is not waited for again.
        if self.asked.is_some() {
            return;
        }
        self.asked = Some(Instant::now());
        let is_running =
            self.requests.as_ref().is_some_and(|requests| requests.try_send(()).is_ok());
        if is_running && let Ok(reading) = self.readings.recv_timeout(wait) {
            self.take(reading);
        }
    }

    fn take(&mut self, reading: T) {
        self.latest = Some((Arc::new(reading), Instant::now()));
        self.asked = None;
    }

    /// How long the reading that is under way has taken.
    pub fn waiting(&self) -> Duration {
        self.asked.map(|asked| asked.elapsed()).unwrap_or_default()
    }

    /// The latest reading and its age.
    pub fn latest(&self) -> Option<(&Arc<T>, Duration)> {
        self.latest.as_ref().map(|(reading, taken)| (reading, taken.elapsed()))
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        const LONGEST_WAIT: Duration = Duration::from_secs(5);
        self.requests = None;
        while !matches!(
            self.readings.recv_timeout(LONGEST_WAIT),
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
